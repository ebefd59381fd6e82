"""The report's tables, and the verdicts that open it."""

import re
from collections import Counter

import pandas as pd

from dmlbench.analysis.claims import JudgedClaim
from dmlbench.analysis.comparison import Comparison
from dmlbench.analysis.published import published_table
from dmlbench.analysis.report.evidence import Evidence
from dmlbench.analysis.summary import Summary
from dmlbench.analysis.table import Table, heading, points
from dmlbench.analysis.timings import timing_tables

_ENVIRONMENT = ["hardware", "threads", "precision", "libraries"]


def slug(summary: Summary) -> str:
    """A part of a file's name."""
    return re.sub(r"[^a-z0-9]+", "-", f"{summary.dataset[:40]} {summary.protocol[:40]}".lower()).strip("-")


def numbered(stem: str, names: list[str]) -> list[str]:
    """Distinct file names."""
    return [f"{stem}-{name}" + (f"-{place + 1}" if names.count(name) > 1 else "") for place, name in enumerate(names)]


def sections(evidence: Evidence) -> dict[str, dict[str, Table]]:
    """Under each heading, its tables by their file names."""
    summaries, beside = evidence.summaries, evidence.beside
    names = numbered("scores", [slug(summary) for summary in summaries])
    compared = evidence.comparison.tables() if isinstance(evidence.comparison, Comparison) else []
    published = {
        "published": ("Against the published scores", beside[beside["declared"].astype(bool)]),
        "published-context": (
            "Published scores of other recipes, for context",
            beside[~beside["declared"].astype(bool)],
        ),
    }
    timed = [] if evidence.timings is None else timing_tables(evidence.timings)
    found = {
        "Scores": {name: summary.table(interval=True) for name, summary in zip(names, summaries, strict=True)},
        "Pair verification": {
            name.replace("scores", "pairs", 1): table
            for name, summary in zip(names, summaries, strict=True)
            if (table := summary.pair_table(interval=True))
        },
        "Differences": dict(zip(("differences", "ranks"), compared, strict=False)),
        "Claims": {
            f"claim-{place}": claim.table()
            for place, claim in enumerate(evidence.claims, 1)
            if claim.judgements or claim.not_run
        },
        "Published": {name: published_table(rows, title) for name, (title, rows) in published.items() if len(rows)},
        "Regression gate": {} if isinstance(evidence.gate, str) else {"gate": evidence.gate.table()},
        "Timings": {f"timings-{place}": table for place, table in enumerate(timed, 1)},
        "Environment": {"environment": _environment(summaries)} if summaries else {},
    }
    return {title: tables for title, tables in found.items() if tables}


def _environment(summaries: list[Summary]) -> Table:
    rows = (
        pd.concat(summary.rows for summary in summaries)
        .reindex(columns=_ENVIRONMENT)
        .astype(object)
        .fillna("not recorded")
    )
    cells = [[str(count), *map(str, values)] for values, count in Counter(rows.itertuples(index=False)).items()]
    return Table("Where the runs were made", ["runs", *_ENVIRONMENT], cells)


def headlines(evidence: Evidence) -> list[tuple[str, str]]:
    """Each question that a reader brings, with its answer."""
    rows = [summary.rows for summary in evidence.summaries]
    statuses = pd.concat(rows)["status"].value_counts().items() if rows else []
    gate = evidence.gate
    return [
        ("Is the difference real?", _differences(evidence.comparison)),
        ("Does it match the paper?", _reproduction(evidence.beside)),
        ("Did anything break?", gate if isinstance(gate, str) else f"{gate.table().title}. {gate.table().notes[0]}"),
        ("How did the runs end?", ", ".join(f"{count} {status}" for status, count in statuses) or "There are none."),
    ]


def _differences(comparison: Comparison | str) -> str:
    if isinstance(comparison, str):
        return comparison
    lines = [f"Against {comparison.baseline}, on {heading(comparison.metric)}:"]
    for (name, _), rows in comparison.differences.groupby(["name", "protocol"], sort=False):
        named = rows["loss"] + (" (" + rows["remark"] + ")").where(rows["remark"] != "", "")
        by_verdict = [f"{verdict}: {', '.join(own)}" for verdict, own in named.groupby(rows["verdict"])]
        lines.append(f"{name}. {'. '.join(text[0].upper() + text[1:] for text in by_verdict)}.")
    return "\n".join(lines)


def _reproduction(beside: pd.DataFrame) -> str:
    if beside.empty:
        return "There are no published scores of these losses on this data."
    declared = beside[beside["declared"].astype(bool)]
    if declared.empty:
        return "Not comparable: these runs follow no source's recipe. Published scores are shown for context only."
    counts = declared["verdict"].value_counts()
    return f"Of {len(declared)} published scores: {', '.join(f'{n} {verdict}' for verdict, n in counts.items())}."


def claims_overview(claims: list[JudgedClaim], summaries: list[Summary]) -> Table:
    rows = []
    for judged in claims:
        cells: dict[str, dict[Summary, str]] = {}
        for found in judged.judgements:
            pairing = found.pairing
            said = "; ".join(filter(None, [points(pairing.estimate.mean, "+"), pairing.remark()]))
            text = f"{found.verdict} ({said})"
            cells.setdefault(f"{pairing.loss} against {pairing.baseline}", {})[pairing.summary] = text
        for pair, texts in (cells or {"": {}}).items():
            rows.append([judged.title, pair, *(texts.get(summary, "not judged") for summary in summaries)])
    return Table("Do the claims hold?", ["claim", "losses", *(summary.name for summary in summaries)], rows)
