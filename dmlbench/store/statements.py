"""A suite's claims and recipes, kept with its runs so that a reader need not have the suite file."""

from pathlib import Path

import pandas as pd

from dmlbench.config.bundled import BUNDLED
from dmlbench.config.statements import Statements
from dmlbench.config.suite import Suite, load_suite
from dmlbench.errors import InputError
from dmlbench.files import write_json
from dmlbench.store.published import published_rows, read_published, rows_of

_FILE = Path("records", "statements.json")


def statements_of(suite: Suite) -> Statements:
    """Refuses a recipe that names no published row, so that this is not found out after the training."""
    table = suite.published and suite.published.table
    own = read_published(Path(table)).to_dict("records") if table else []
    if suite.recipes:
        published = published_rows(own)  # type: ignore[arg-type]
        for recipe in suite.recipes:
            rows_of(recipe, published)
    return Statements.checked({"claims": suite.claims, "recipes": suite.recipes, "own_rows": own})


def write_statements(folder: Path, statements: Statements) -> None:
    """A suite that states nothing leaves what an earlier one stated."""
    if statements != Statements():
        write_json(folder / _FILE, statements.model_dump(mode="json"))


def load_statements(folder: Path, results: pd.DataFrame, suite: str | Path | None = None) -> Statements:
    """Those of `suite`; else those kept in the folder; else, for a table on its own, those of its bundled suite."""
    if suite is not None:
        return statements_of(load_suite(suite))
    if (folder / _FILE).is_file():
        try:
            return Statements.model_validate_json((folder / _FILE).read_bytes())
        except ValueError:
            raise InputError(f"{folder / _FILE} is damaged. Repeat `dmlbench run`, or pass --suite.") from None
    family = family_of(results)
    return statements_of(load_suite(family)) if family in BUNDLED else Statements()


def family_of(results: pd.DataFrame) -> str:
    """The suite of the latest run, or nothing."""
    return str(results["suite"].iloc[-1]) if "suite" in results else ""
