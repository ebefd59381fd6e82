"""The README's commands run as written, offline, and it leads to every page."""

import os

import pytest

import dmlbench
from tests.manual import DOCS, README, examples, run_as_written


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("readme")


@pytest.fixture(scope="module")
def ended(folder):
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    _, commands = examples(README, "sh")
    return {line.split()[1]: run_as_written(line, folder, env=offline) for line in commands.splitlines()}


def test_the_default_command_beats_the_baseline_with_every_loss(ended, folder):
    table = dmlbench.load_results(folder / "runs/quick")
    recall = table.groupby("loss")["recall@1"].agg(["mean", "std"]) * 100
    assert len(table) == 21
    assert (recall["mean"].drop("none") >= recall["mean"]["none"] + 5).all()
    printed = [line.split()[:4] for line in ended["run"].stdout.splitlines()]
    for loss, (mean, spread) in recall.iterrows():
        assert [loss, f"{mean:.1f}", "±", f"{spread:.1f}"] in printed
    assert " left]" in ended["run"].stderr
    assert {file.name for file in (folder / "runs/quick").glob("*.png")} == {"recall.png", "nmi.png"}


def test_the_other_commands_give_their_verdicts(ended, folder):
    assert "Holm p" in ended["compare"].stdout
    assert "7 passed, 0 failed" in ended["check"].stdout
    assert (folder / "runs/quick/report.html").is_file()


def test_every_page_is_linked():
    text = README.read_text(encoding="utf-8")
    assert [page.name for page in DOCS.glob("*.md") if f"(docs/{page.name})" not in text] == []
