"""Which tables a report has, and under which headings."""

import re
from collections import Counter

import pandas as pd

from dmlbench.analysis.comparison import Comparison
from dmlbench.analysis.published import published_table
from dmlbench.analysis.report.evidence import Evidence
from dmlbench.analysis.summary import Summary
from dmlbench.analysis.table import Table
from dmlbench.analysis.timings import timing_tables

_ENVIRONMENT = ["hardware", "threads", "precision", "libraries"]


def sections(evidence: Evidence) -> dict[str, dict[str, Table]]:
    """Under each heading, its tables by their file names."""
    summaries, beside = evidence.summaries, evidence.beside
    by_suffix = dict(zip(file_suffixes(summaries), summaries, strict=True))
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
        "Scores": {f"scores{suffix}": summary.table(interval=True) for suffix, summary in by_suffix.items()},
        "Pair verification": {
            f"pairs{suffix}": table
            for suffix, summary in by_suffix.items()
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


def file_suffixes(summaries: list[Summary]) -> list[str]:
    """A distinct end of a file's name for each, such as -glyphs-test-1a2b3c4d."""
    slugs = [
        re.sub(r"[^a-z0-9]+", "-", f"{one.dataset[:40]} {one.protocol[:40]}".lower()).strip("-") for one in summaries
    ]
    return [f"-{slug}-{place}" if slugs.count(slug) > 1 else f"-{slug}" for place, slug in enumerate(slugs, 1)]
