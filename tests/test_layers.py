from pathlib import Path

import dmlbench
from dmlbench.source import imported_names

LAYERS = [
    "config",
    "store",
    "analysis",
    "data",
    "models",
    "losses",
    "metrics",
    "training",
    "harness",
    "adapt",
    "serve",
    "cli",
]


def test_a_package_imports_only_from_those_before_it_and_the_first_three_need_no_torch():
    for place, layer in enumerate(LAYERS):
        banned = [f"dmlbench.{later}" for later in LAYERS[place + 1 :]] + (["torch"] if place < 3 else [])
        files = list((Path(dmlbench.__file__).parent / layer).rglob("*.py"))
        assert files
        for file in files:
            assert not [name for name in imported_names(file.read_bytes()) if name.startswith(tuple(banned))], file
