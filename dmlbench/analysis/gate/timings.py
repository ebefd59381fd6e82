"""Gates the kernels' times, as ratios to a floor that was timed beside them on the same kind of hardware."""

from collections.abc import Iterator

import pandas as pd

from dmlbench.analysis.gate.findings import FAILED, NOT_CHECKED, PASSED, Finding

GROUP = "timings"
# Half-way, on a logarithmic scale, between the noise of a repeat and a doubling.
MOST_SLOWDOWN = 1.5
_MACHINE = ["device", "hardware", "threads"]
_SHAPE = ["batch", "dim", "per_class", "proxies"]


def check_timings(ours: pd.DataFrame, reference: pd.DataFrame, variants_needed: bool = True) -> Iterator[Finding]:
    """`dmlbench time` times a variant only when asked, so the bundled reference does not demand them."""
    ours, reference = _own_latest(ours), _own_latest(reference)
    for machine, rows in ours.groupby(_MACHINE, sort=False):
        theirs = reference[(reference[_MACHINE] == list(machine)).all(axis=1)]
        if theirs.empty:
            _, hardware, threads = machine
            known = ", ".join(
                dict.fromkeys(f"{row.hardware} (threads: {row.threads})" for row in reference.itertuples())
            )
            detail = f"other hardware: {hardware} (threads: {threads}) here, and {known or 'none'} in the reference"
            recorded = hardware and reference["hardware"].any()
            yield Finding(GROUP, "all", NOT_CHECKED, detail if recorded else "one table does not record its hardware")
            continue
        needed = [loss for loss in theirs["loss"] if variants_needed or "(" not in loss]
        for loss in dict.fromkeys([*needed, *rows["loss"]]):
            yield Finding(GROUP, loss, *_check_loss(rows[rows["loss"] == loss], theirs[theirs["loss"] == loss]))


def _own_latest(timings: pd.DataFrame) -> pd.DataFrame:
    peers = timings["loss"].str.startswith(("pml:", "pot:"))
    return timings[~peers].drop_duplicates(["loss", *_MACHINE, *_SHAPE], keep="last")


def _check_loss(ours: pd.DataFrame, theirs: pd.DataFrame) -> tuple[str, str]:
    if ours.empty:
        return FAILED, "missing: the reference has timed it, and these results have not"
    both = ours.merge(theirs, on=_SHAPE, suffixes=("", "_before"))
    slowdowns = (both["floor_ratio"] / both["floor_ratio_before"]).dropna()
    if slowdowns.empty:
        return NOT_CHECKED, "no shape has a floor_ratio in both tables"
    worst = both.loc[slowdowns.nlargest(1).index].iloc[0]
    detail = (
        f"floor_ratio is at worst {slowdowns.max():.2f} times the reference's, at batch {worst['batch']} and dim"
        f" {worst['dim']}, where {MOST_SLOWDOWN} is allowed; {len(slowdowns)} shapes"
    )
    if alone := len(ours) + len(theirs) - 2 * len(slowdowns):
        detail += f", and {alone} not checked, as only one side has them"
    return FAILED if slowdowns.max() > MOST_SLOWDOWN else PASSED, detail
