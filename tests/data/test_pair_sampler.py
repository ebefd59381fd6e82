import tracemalloc
from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from dmlbench.data.pair_sampler import PairSampler
from dmlbench.errors import InputError


def drawn(sampler, steps, seed=0):
    """The matches, and the non-matches, in the order that they come."""
    batches = np.stack([sampler.batch(seed, step).reshape(2, -1, 2) for step in range(steps)], axis=1)
    return [[tuple(sorted(pair)) for pair in kind.reshape(-1, 2).tolist()] for kind in batches]


@given(sizes=st.lists(st.integers(1, 6), min_size=1, max_size=5), per_batch=st.integers(1, 9), seed=st.integers(0, 99))
def test_each_epoch_has_every_match_once_and_as_many_non_matches(sizes, per_batch, seed):
    labels = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(sizes) + 1), [2, *sizes]))
    every = [pair for pair in combinations(range(len(labels)), 2) if labels[pair[0]] == labels[pair[1]]]
    sampler = PairSampler(labels, 4 * per_batch)
    matches, others = drawn(sampler, 2 * sampler.steps_per_epoch, seed)
    assert sorted(matches[: len(every)]) == sorted(matches[len(every) : 2 * len(every)]) == every
    assert len(others) == len(matches)
    assert all(labels[first] != labels[second] for first, second in others)


def test_non_matches_are_uniform_and_orders_differ_by_seed_and_epoch():
    sampler = PairSampler(np.repeat([0, 1, 2], [7, 1, 3]), 4 * 24)
    matches, others = drawn(sampler, 100)
    assert len(Counter(others)) == 7 + 21 + 3
    assert chisquare(list(Counter(others).values())).pvalue > 0.001
    assert matches[24:48] != matches[:24] == drawn(sampler, 1)[0] != drawn(sampler, 1, seed=1)[0]


def test_a_billion_matches_are_never_listed():
    tracemalloc.start()
    sampler = PairSampler(np.arange(100_000) % 4, 128)
    sampler.batch(0, 10**7)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sampler.matches > 10**9
    assert peak < 2**24


@pytest.mark.parametrize("labels", [[0, 0, 0], [0, 1, 2]])
def test_both_kinds_of_pair_must_exist(labels):
    with pytest.raises(InputError, match="needs two training classes"):
        PairSampler(np.array(labels), 4)
