import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.stats import chisquare

from dmlbench.data.sampler import BalancedSampler
from dmlbench.errors import InputError


@given(st.lists(st.integers(0, 11), min_size=20, max_size=90), st.integers(1, 5), st.integers(2, 4), st.integers(0, 99))
def test_batches_are_full_balanced_and_free_of_repeats(labels, per_class, classes, step):
    labels = np.array(labels)
    shares = np.minimum(np.bincount(labels), per_class)
    assume(shares.sum() >= classes * per_class)
    rows = BalancedSampler(labels, classes * per_class, per_class).batch(0, step)
    assert len(set(rows)) == len(rows) == classes * per_class
    drawn = np.bincount(labels[rows], minlength=len(shares))
    assert (drawn <= shares).all()
    assert ((drawn > 0) & (drawn < shares)).sum() <= 1


def test_a_small_class_gives_what_it_has_and_an_unfillable_batch_is_refused():
    labels = np.array([0, 1, 1, 1, 1])
    assert sorted(BalancedSampler(labels, 5, 4).batch(0, 0)) == [0, 1, 2, 3, 4]
    with pytest.raises(InputError, match="at most 5 rows"):
        BalancedSampler(labels, 8, 4)


def test_a_batch_depends_on_seed_and_step_alone():
    labels = np.arange(200) % 20
    used, fresh = BalancedSampler(labels, 16, 4), BalancedSampler(labels, 16, 4)
    batches = {(seed, step): tuple(used.batch(seed, step)) for seed in range(4) for step in range(4)}
    assert len(set(batches.values())) == 16
    assert tuple(fresh.batch(2, 3)) == batches[2, 3]


def test_rows_are_drawn_evenly():
    sampler = BalancedSampler(np.arange(70) % 10, 12, 3)
    drawn = np.bincount(np.concatenate([sampler.batch(0, step) for step in range(2000)]), minlength=70)
    assert chisquare(drawn).pvalue > 0.001


def test_with_replacement_classes_and_rows_repeat_and_all_are_drawn_evenly():
    labels = np.repeat([0, 1, 2], [1, 3, 6])
    batches = np.stack([BalancedSampler(labels, 16, 2, replacement=True).batch(0, step) for step in range(500)])
    assert (labels[batches[:, ::2]] == labels[batches[:, 1::2]]).all()
    assert np.bincount(batches.ravel()) / batches.size == pytest.approx(1 / 3 / np.bincount(labels)[labels], abs=0.02)
