"""The suites that ship with dmlbench."""

import tomllib
from pathlib import Path
from typing import Any

from dmlbench.errors import InputError

BUNDLED = {file.stem: file for file in sorted((Path(__file__).parent / "suites").glob("*.toml"))}


def read_toml(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeDecodeError, tomllib.TOMLDecodeError) as fault:
        raise InputError(f"Cannot read the suite {file}, which must be TOML in UTF-8: {fault}.") from None
