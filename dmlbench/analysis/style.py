"""What all plots share: one colour per loss, and how a figure is saved."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure

from dmlbench.config.spec import BASELINE
from dmlbench.files import atomic

# Okabe and Ito's palette, which colour-blind readers can tell apart. Markers repeat the distinction.
_COLOURS = {
    BASELINE: "#777777",
    "contrastive": "#0072B2",
    "ot_contrastive": "#56B4E9",
    "triplet": "#D55E00",
    "structured": "#E69F00",
    "histogram": "#009E73",
    "proxy_histogram": "#CC79A7",
}
_OTHER_COLOUR = "#000000"
_MARKERS = "xos^vDP*hp<>"
_SETTINGS: Any = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "grid.alpha": 0.25,
    "font.size": 9,
}

Styles = dict[str, dict[str, Any]]


def styles_of(rows: pd.DataFrame) -> Styles:
    """A colour for each `loss` from its `loss_name`, and a marker of its own."""
    names = dict(zip(rows["loss"], rows["loss_name"], strict=True))
    return {
        loss: {"color": _COLOURS.get(name, _OTHER_COLOUR), "marker": _MARKERS[place % len(_MARKERS)]}
        for place, (loss, name) in enumerate(names.items())
    }


@contextmanager
def panels(file: Path, count: int, width: float = 7) -> Iterator[list[Any]]:
    """Yield axes, one above the other, and save their figure when the block ends."""
    with mpl.rc_context(_SETTINGS), atomic(file) as temporary:
        figure = Figure((width, 3.8 * count), dpi=130, layout="constrained")
        yield [figure.add_subplot(count, 1, place + 1) for place in range(count)]
        figure.savefig(temporary)
