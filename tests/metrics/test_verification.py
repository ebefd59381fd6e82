"""Against SciPy's distances and scikit-learn's curves."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.spatial.distance import cdist
from sklearn.metrics import balanced_accuracy_score, roc_auc_score, roc_curve

from dmlbench.errors import InputError
from dmlbench.metrics import best_threshold, pair_distances, verification_scores


def clustered(rows, classes, seed=0):
    random = np.random.default_rng(seed)
    labels = np.concatenate([[0, 1, 0, 1], random.integers(classes, size=rows - 4)])
    return random.normal(size=(classes, 5))[labels] + random.normal(size=(rows, 5)), labels


@given(rows=st.integers(4, 50), seed=st.integers(0, 99), cosine=st.booleans(), gallery=st.booleans())
def test_distances_are_scipys(rows, seed, cosine, gallery):
    x, labels = clustered(rows, 7, seed)
    x = x if cosine else x + 1e7
    d, match = np.sqrt(2 * cdist(x, x, "cosine")) if cosine else cdist(x, x), labels[:, None] == labels
    cut = rows // 2
    places = np.s_[:cut, cut:] if gallery else np.triu_indices(rows, 1)
    sets = (x[:cut], labels[:cut], x[cut:], labels[cut:]) if gallery else (x, labels)
    pairs = pair_distances(*sets, distance="cosine" if cosine else "euclidean")
    np.testing.assert_allclose(pairs.matches, np.sort(d[places][match[places]]), rtol=1e-6)
    np.testing.assert_allclose(pairs.non_matches, np.sort(d[places][~match[places]]), rtol=1e-6)


@given(rows=st.integers(4, 70), seed=st.integers(0, 99), tied=st.booleans())
def test_scores_are_scikit_learns(rows, seed, tied):
    x, labels = clustered(rows, 4, seed)
    pairs = pair_distances(x.round() if tied else x, labels, distance="euclidean")
    d, match = np.concatenate(pairs).astype(float), np.repeat([1, 0], list(map(len, pairs)))
    false, true, _ = roc_curve(match, -d, drop_intermediate=False)
    threshold = best_threshold(pairs)
    scores = verification_scores(pairs, threshold)
    along = np.arange(len(false))
    crossing = brentq(lambda at: np.interp(at, along, false) - np.interp(at, along, 1 - true), 0, along[-1])
    assert scores == pytest.approx(
        {
            "roc_auc": roc_auc_score(match, -d),
            "eer": np.interp(crossing, along, false),
            "tar@0.01": true[false <= 0.01].max(),
            "tar@0.001": true[false <= 0.001].max(),
            "balanced_accuracy": balanced_accuracy_score(match, d <= threshold),
        },
        abs=1e-9,
    )
    assert scores["balanced_accuracy"] == pytest.approx((1 + true - false).max() / 2)


@pytest.mark.parametrize("distance", ["cosine", "euclidean"])
def test_a_collapsed_embedding_is_at_chance(distance):
    pairs = pair_distances(np.tile(np.sin(np.arange(300)), (40, 1)), np.arange(40) % 5, distance=distance)
    assert list(verification_scores(pairs, best_threshold(pairs)).values()) == [0.5, 0.5, 0, 0, 0.5]


def test_a_sample_of_pairs_gives_nearly_the_scores_of_all():
    x, labels = clustered(1200, 6)
    whole, sample = pair_distances(x, labels), pair_distances(x, labels, most_pairs=50_000)
    assert sum(map(len, whole)) == 1200 * 1199 // 2
    assert all(30_000 < len(own) <= 50_000 for own in sample)
    assert verification_scores(sample) == pytest.approx(verification_scores(whole), abs=0.01)


@pytest.mark.parametrize("queries", [60_000, 3])
def test_memory_is_not_quadratic(queries):
    x, labels = clustered(60_000, 3)
    sets = (x, labels) if queries == len(x) else (x[:queries], labels[:queries], x[queries:], labels[queries:])
    tracemalloc.start()
    pairs = pair_distances(*sets)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert min(map(len, pairs)) > 50_000
    assert peak < 2**27


def test_one_kind_of_pair_is_refused():
    with pytest.raises(InputError, match="3 matching and 0 non-matching"):
        verification_scores(pair_distances(np.eye(3), [1, 1, 1]))
