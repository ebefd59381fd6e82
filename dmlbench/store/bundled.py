"""The tables that ship with dmlbench: published numbers, and measured references."""

from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
# A wheel has them inside the package, and a checkout beside it.
BUNDLED_RESULTS = _PACKAGE / "results" if (_PACKAGE / "results").is_dir() else _PACKAGE.parent / "results"
