import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.power import TTestPower

from dmlbench.analysis.statistics import Estimate, holm, over_classes, sign_test


@given(st.integers(2, 40), st.integers(0, 99))
def test_interval_and_test_equal_scipys(size, seed):
    sample = np.random.default_rng(seed).normal(0.01, 0.02, size)
    ours, theirs = Estimate.of(sample), stats.ttest_1samp(sample, 0)
    assert ours.p == pytest.approx(theirs.pvalue)
    assert (ours.mean - ours.margin(), ours.mean + ours.margin()) == pytest.approx(theirs.confidence_interval())


@pytest.mark.parametrize("size", [3, 5, 30])
def test_the_detectable_gap_has_the_stated_power(size):
    sample = np.random.default_rng(0).normal(size=size)
    effect = Estimate.of(sample).detectable(0.005) / sample.std(ddof=1)
    assert TTestPower().power(effect, size, 0.005, alternative="larger") == pytest.approx(0.8)


def test_one_value_has_no_interval_and_equal_values_have_an_empty_one():
    assert np.isnan([Estimate.of([0.3]).margin(), Estimate.of([0.3]).p, Estimate.of([]).mean]).all()
    assert (Estimate.of([0, 0, 0]).p, Estimate.of([0.25] * 3).margin()) == (1, 0)
    assert Estimate.of([0.25] * 3).p < 1e-9


@given(st.lists(st.floats(0, 1), min_size=1, max_size=12))
def test_holm_follows_its_definition_and_skips_what_was_not_tested(p):
    corrected = holm([np.nan, *p])
    assert np.isnan(corrected[0])
    ordered = sorted(p)
    literal = [min(1, max((len(p) - k) * ordered[k] for k in range(ordered.index(one) + 1))) for one in p]
    assert corrected[1:] == pytest.approx(literal)


def test_holm_equals_statsmodels():
    p = [0.04, 0.001, 0.3, 0.012, 0.012, 0.9]
    assert holm(p) == pytest.approx(multipletests(p, method="holm")[1])


@given(st.integers(0, 12), st.integers(0, 12))
def test_sign_test_is_mcnemars(up, down):
    assert sign_test([1] * up + [-1] * down + [0] * 3) == pytest.approx(mcnemar([[2, up], [down, 1]]).pvalue)


def test_the_interval_over_classes_covers_where_large_classes_differ_from_small_ones():
    random = np.random.default_rng(0)
    queries = random.integers(2, 80, 100_000)
    values = random.normal(queries / 800, 0.1)
    draws = random.integers(len(values), size=(2000, 60))
    estimates = [over_classes(values[drawn], queries[drawn]) for drawn in draws]
    truth = np.average(values, weights=queries)
    assert np.mean([abs(each.mean - truth) <= each.margin() for each in estimates]) == pytest.approx(0.95, abs=0.015)
