"""dmlbench run"""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from dmlbench.errors import InputError

RUN_EXAMPLES = """\b
Examples:
  dmlbench run
  dmlbench run --loss triplet --loss 'triplet(margin=0.2)' --split validation
  dmlbench run frozen --dataset cars196=~/data/cars --set dim=128 --dry-run
"""


def run_command(
    suite: Annotated[str, Argument(metavar="[SUITE]", help="A bundled suite, or a TOML file.")] = "quick",
    dataset: Annotated[
        list[str] | None, Option(metavar="NAME[=PATH]", help="Replaces the suite's datasets. Repeatable.")
    ] = None,
    loss: Annotated[list[str] | None, Option(metavar="SPEC", help="Replaces the suite's losses. Repeatable.")] = None,
    seeds: Annotated[list[str] | None, Option(metavar="0,1,2", help="Replaces the suite's seeds.")] = None,
    assignments: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Overrides a setting. Repeatable.")
    ] = None,
    split: Annotated[
        str | None,
        Option(
            metavar="test|validation",
            help="validation scores held-out training classes: choose settings on it.",
        ),
    ] = None,
    claims: Annotated[bool, Option("--claims", help="Also run what the suite's claims need, and judge them.")] = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="The output folder. [default: runs/SUITE]")] = None,
    device: Annotated[str, Option(metavar="D", help="auto, cpu, cuda or cuda:N.")] = "auto",
    jobs: Annotated[int | None, Option(metavar="N", help="Runs at a time. [default: one per core or GPU]")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="List the runs and estimate the time; train nothing.")] = False,
) -> None:
    """Train and score each loss of a suite. Finished runs are reused."""
    settings = dict(_assignment(text) for text in assignments or [])
    from dmlbench.cli.tables import print_claims, print_plan, print_results
    from dmlbench.harness.grid import output_path, run

    try:
        rows = run(
            suite,
            datasets=dataset or None,
            losses=loss or None,
            seeds=",".join(seeds) if seeds else None,
            settings=settings,
            split=split,
            claims=claims,
            out=out,
            device=device,
            jobs=jobs,
            dry_run=dry_run,
        )
    except KeyboardInterrupt:
        print("Stopped. Finished runs are kept: repeat the command to continue.", file=sys.stderr)
        raise typer.Exit(130) from None
    if dry_run:
        print_plan(rows)
        return
    print_results(rows, output_path(suite, out))
    if claims:
        print_claims(output_path(suite, out))
    if (rows["status"] == "failed").any():
        raise typer.Exit(1)


def _assignment(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set takes KEY=VALUE, such as steps=100, not {text!r}.")
    return key.strip(), value.strip().strip("'\"")
