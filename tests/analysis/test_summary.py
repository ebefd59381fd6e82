from PIL import Image

from dmlbench.analysis.plots.scores import write_score_plots
from dmlbench.analysis.summary import summarise
from dmlbench.store.results import to_table
from tests.made_up import record


def summaries(*records, stale=()):
    return list(summarise(to_table(records, [each in stale for each in records])))


def test_mean_and_sample_deviation_in_percent():
    [summary] = summaries(
        record(seed=0, recall=0.5), record(seed=1, recall=0.6), record(seed=2, recall=0.7), record("a")
    )
    assert summary.percent("triplet", "recall@1") == "60.0 ± 10.0"
    assert summary.percent("a", "recall@1") == "50.0"


def test_protocols_are_never_averaged_and_the_difference_is_named():
    small, large = summaries(record(recall=0.2, image_size=28), record(seed=1, recall=0.8, image_size=32))
    assert (small.percent("triplet", "nmi"), large.percent("triplet", "nmi")) == ("20.0", "80.0")
    assert small.notes[0].endswith("here image_size = 28.")


def test_bad_runs_are_counted_and_collapsed_ones_stay_in_the_mean():
    [summary] = summaries(
        record(recall=0.8), record(seed=1, recall=0, status="collapsed"), record(seed=2, status="diverged")
    )
    assert summary.mean["recall@1"]["triplet"] == 0.4
    assert summary.label("triplet") == "triplet (1 ok, 1 collapsed, 1 diverged)"


def test_stale_rows_and_altered_data_are_flagged():
    old = record(seed=1, recall=0.9, altered="cropped")
    [summary] = summaries(record(altered="cropped"), old, stale=[old])
    assert summary.percent("triplet", "recall@1") == "50.0"
    assert "altered copy" in summary.title
    assert summary.notes[-1] == "Stale runs left out: 1."


def test_plots_take_any_name_and_runs_without_scores(tmp_path):
    write_score_plots(
        tmp_path, summaries(record(r"$\nonsense$"), record("_x", status="failed"), record(status="failed", dim=2))
    )
    for name in ("recall.png", "nmi.png"):
        with Image.open(tmp_path / name) as plot:
            assert plot.height > 300
