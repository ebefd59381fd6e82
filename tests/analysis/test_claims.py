import numpy as np
import pytest

from dmlbench import InputError, load_results
from dmlbench.analysis.claims import judge
from dmlbench.analysis.summary import current_summaries
from dmlbench.config.statements import Claim
from dmlbench.config.suite_file import load_suite
from tests.made_up import saved, scores_table

BASE = np.array([0.50, 0.52, 0.51, 0.53])
NOISE = np.array([0.001, -0.001, 0.002, 0.0])


def judged(folder, *tables, pairs=(("a", "b"),), **claim):
    summaries = current_summaries(load_results(saved(folder, *tables)))
    return judge([Claim(says="a beats b", pairs=pairs, **claim)], summaries)[0]


def verdicts(*arguments, **claim):
    return [found.verdict for found in judged(*arguments, **claim).judgements]


def test_each_dataset_has_its_verdict(tmp_path):
    gaps = {"x": 0.05, "y": -0.05, "z": 0}
    tables = [scores_table({"a": BASE + gap + NOISE, "b": BASE}, dataset=name) for name, gap in gaps.items()]
    assert verdicts(tmp_path, *tables) == ["holds", "reversed", "undecided"]
    assert verdicts(tmp_path, *tables, expect="lower") == ["reversed", "holds", "undecided"]


def test_correction_is_within_the_claim(tmp_path):
    gain = np.array([0.005, 0.02, 0.03, 0.02])
    table = scores_table({"a": BASE + gain, "b": BASE, "c": BASE + NOISE})
    assert verdicts(tmp_path, table) == ["holds"]
    assert verdicts(tmp_path, table, pairs=[("a", "b"), ("c", "b")]) == ["undecided", "undecided"]


def test_overfitting_is_the_training_score_minus_the_test_score(tmp_path):
    table = scores_table({"a": BASE - 0.1 + NOISE, "b": BASE}, **{"train_recall@1": 0.9})
    assert (verdicts(tmp_path, table), verdicts(tmp_path, table, measure="overfitting")) == (["reversed"], ["holds"])


@pytest.mark.parametrize(("collapses", "verdict"), [(0, "undecided"), (5, "undecided"), (6, "holds")])
def test_collapses_are_counted_exactly(tmp_path, collapses, verdict):
    table = scores_table({"a": [0.5] * 6, "b": ["collapsed"] * collapses + [0.5] * (6 - collapses)})
    assert verdicts(tmp_path, table, measure="collapses", expect="lower") == [verdict]


def test_a_pair_that_has_not_run_has_no_verdict(tmp_path):
    found = judged(tmp_path, scores_table({"a": BASE}))
    assert not found.judgements
    assert "Not run on glyphs: a against b" in found.table().plain()


def test_a_protocol_of_other_losses_does_not_lack_the_pair(tmp_path):
    tables = scores_table({"a": BASE + NOISE, "b": BASE}), scores_table({"c": BASE}, protocol="test-2")
    found = judged(tmp_path, *tables, scores_table({"c": BASE}, dataset="other"))
    assert found.not_run == ["Not run on other: a against b. `run --claims` adds it."]


def test_a_suite_file_states_its_own_claims(tmp_path):
    file = tmp_path / "mine.toml"
    file.write_text('extends = "quick"\n[[claims]]\nsays = "Mine"\npairs = [["triplet", "histogram"]]\nmeasure = "nmi"')
    assert load_suite(file).claims == (Claim(says="Mine", pairs=(("triplet", "histogram"),), measure="nmi"),)
    file.write_text(file.read_text().replace("nmi", "speed"))
    with pytest.raises(InputError, match=r"claims\.measure = 'speed'"):
        load_suite(file)
