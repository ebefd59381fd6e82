"""The equal error rate is better when lower, wherever scores are judged."""

import numpy as np
import pytest

from dmlbench import check, compare, load_results
from dmlbench.analysis.summary import summarise
from tests.made_up import saved, scores_table

NOISE = np.array([0.001, -0.002, 0.0015, 0])


def table(shift=0.0, **options):
    """Loss a is the better at both scores."""
    rows = scores_table({"a": 0.9 + NOISE, "b": 0.9 - NOISE}, **options)
    eer = np.concatenate([0.1 + NOISE + shift, 0.2 - NOISE])
    return rows.assign(eer=eer, roc_auc=np.concatenate([0.95 + NOISE, 0.85 - NOISE]))


def test_the_lowest_rate_is_bold(tmp_path):
    [summary] = summarise(load_results(saved(tmp_path, table())))
    assert summary.pair_table().header == ["loss", "ROC AUC", "EER", "runs"]
    assert summary.pair_table().bold == {(0, 1), (0, 2)}
    assert "EER" not in summary.table().header


@pytest.mark.parametrize(("metric", "difference"), [("eer", -0.1), ("roc_auc", 0.1)])
def test_the_lower_rate_is_better_and_ranks_first(tmp_path, metric, difference):
    comparison = compare(saved(tmp_path, table()), "b", metric)
    [row] = comparison.differences.to_dict("records")
    assert (row["verdict"], row["difference"]) == ("better", pytest.approx(difference, abs=0.001))
    assert comparison.ranks.index.tolist() == ["a", "b"]


def test_a_loss_does_not_win_on_the_runs_that_it_survived(tmp_path):
    rows = table()
    rows.loc[0, "status"] = "diverged"
    assert compare(saved(tmp_path, rows), "b", "eer").differences["verdict"].tolist() == ["undecided"]


@pytest.mark.parametrize("seeds", [None, [7, 8, 9, 10]])
def test_the_gate_fails_a_rise_and_passes_a_fall(tmp_path, seeds):
    reference = saved(tmp_path / "reference", table())
    assert check(saved(tmp_path / "fell", table(-0.05, seeds=seeds)), reference).passed
    rose = check(saved(tmp_path / "rose", table(0.05, seeds=seeds)), reference)
    assert not rose.passed
    assert rose.findings[0].detail.startswith("EER rose 5.0 points")


def test_a_reference_without_these_scores_still_passes(tmp_path):
    older = saved(tmp_path / "older", table().drop(columns=["eer", "roc_auc"]))
    assert check(saved(tmp_path / "ours", table()), older).passed
