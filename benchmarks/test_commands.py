"""Whole commands, from the start of the process to its end."""

import json
import subprocess
import sys

import pytest

import dmlbench
from dmlbench.config.suite_file import load_suite


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, check=True).stdout


def test_the_quick_grid_from_an_empty_cache(side_by_side, full_size, tmp_path_factory, monkeypatch):
    steps, seeds = (load_suite("quick").settings["steps"], 3) if full_size else (2, 1)

    def ours():
        out = tmp_path_factory.mktemp("quick")
        monkeypatch.setenv("DMLBENCH_CACHE", str(out / "cache"))
        options = ["--set", f"steps={steps}", "--seeds", ",".join(map(str, range(seeds))), "--device", "cpu"]
        python("-m", "dmlbench", "run", *options, "--out", out)
        return dmlbench.load_results(out).groupby("loss")["recall@1"].mean().to_dict()

    results = side_by_side(ours, plain=lambda: json.loads(python("-m", "benchmarks.plain", steps, seeds)))
    # The two draw different weights and batches, so they agree only as two sets of seeds do.
    assert results["ours"].keys() == results["plain"].keys()
    if full_size:
        assert results["ours"] == pytest.approx(results["plain"], abs=0.05)


@pytest.mark.parametrize("argument", ["--help", "list"])
def test_start_up(side_by_side, argument):
    results = side_by_side(lambda: python("-m", "dmlbench", argument), rounds=9, bare_python=lambda: python("-c", ""))
    assert "losses" in results["ours"].lower()
