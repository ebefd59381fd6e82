import re
import shlex
from importlib.metadata import version

import pytest
from typer.main import get_command

from dmlbench.cli import COMMANDS, app
from tests.cli.calling import call


def examples(printed):
    return [shlex.split(line) for line in printed.partition("Examples:\n")[2].splitlines()]


@pytest.mark.parametrize("name", get_command(app).commands)
def test_a_commands_help_is_plain_and_has_examples_that_parse(capsys, name):
    status, printed, _ = call(capsys, name, "--help")
    assert status == 0
    assert re.fullmatch(r"[ -~\n]*", printed)
    assert "\\[" not in printed
    assert name in [command for _, command, *_ in examples(printed)]
    for program, command, *arguments in examples(printed):
        assert program == "dmlbench"
        get_command(app).commands[command].make_context(command, arguments)


def test_the_list_of_commands_cuts_no_summary_short(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "60")
    status, printed, _ = call(capsys, "--help")
    assert (status, examples(printed)[0]) == (0, ["dmlbench", "run"])
    for command, _ in COMMANDS.values():
        assert "".join(command.__doc__.split()) in "".join(printed.split())


def test_version_is_the_installed_one(capsys):
    assert call(capsys, "--version") == (0, f"dmlbench {version('dmlbench')}\n", "")
