"""What pyproject.toml declares is what the package imports."""

import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from dmlbench.source import imported_names

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
EXTRAS = [line for extra, lines in PROJECT["optional-dependencies"].items() if extra != "dev" for line in lines]
DECLARED = [Requirement(line) for line in PROJECT["dependencies"] + EXTRAS]
# No import statement names these: `require_extra` loads Ray, and FastAPI the parser of uploads.
INDIRECT = {"ray", "python-multipart"}


def test_every_import_is_declared_and_every_dependency_is_imported():
    files = (ROOT / "dmlbench").rglob("*.py")
    modules = {name.partition(".")[0] for file in files for name in imported_names(file.read_bytes())}
    owners = packages_distributions()
    imported = {canonicalize_name(owners[module][0]) for module in modules - {"dmlbench", *sys.stdlib_module_names}}
    assert imported | INDIRECT == {requirement.name for requirement in DECLARED}


def test_every_dependency_has_a_lower_bound():
    assert [str(one) for one in DECLARED if ">=" not in str(one.specifier)] == []
