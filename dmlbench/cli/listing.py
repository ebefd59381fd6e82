"""dmlbench list"""

from dmlbench.config.bundled import BUNDLED, read_toml
from dmlbench.config.spec import BASELINE
from dmlbench.data.catalog import CATALOG
from dmlbench.losses import REGISTRY

LIST_EXAMPLES = """\b
Examples:
  dmlbench list
"""


def list_command() -> None:
    """List the suites, datasets and losses."""
    sections = {
        "Suites": {name: read_toml(file)["description"] for name, file in BUNDLED.items()},
        "Datasets": {name: entry.summary for name, entry in CATALOG.items()},
        "Losses": {name: entry.summary for name, entry in REGISTRY.items()}
        | {BASELINE: "No training: the backbone's own features. Always run"},
    }
    blocks = (
        "\n".join([title, *(f"  {name:<21}{summary}" for name, summary in entries.items())])
        for title, entries in sections.items()
    )
    print("\n\n".join(blocks))
