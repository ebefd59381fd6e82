"""The queries and the gallery that some files stand for."""

from dataclasses import replace
from pathlib import Path

from dmlbench.data.saved.read import Saved, read_saved
from dmlbench.errors import InputError


def read_search(
    file: Path, labels: Path | None = None, gallery: Path | None = None, gallery_labels: Path | None = None
) -> tuple[Saved, Saved | None]:
    if gallery_labels and not gallery:
        raise InputError("--gallery-labels needs --gallery.")
    queries, own_gallery = _sets(file, read_saved(file, labels))
    if gallery is None:
        return queries, own_gallery
    if gallery.exists() and gallery.samefile(file):
        raise InputError(f"With {file} as its own gallery, every row would find itself. Leave --gallery out.")
    others, further = _sets(gallery, read_saved(gallery, gallery_labels, "Give them with --gallery-labels FILE."))
    if own_gallery or further:
        raise InputError(f"{file if own_gallery else gallery} holds both queries and a gallery. Leave --gallery out.")
    return queries, _aligned(gallery, others, queries)


def _sets(file: Path, saved: Saved) -> tuple[Saved, Saved | None]:
    splits = sorted(set(saved.split or ()))
    if len(splits) < 2:
        return saved, saved.gallery
    if splits == ["gallery", "query"] and saved.gallery is None:
        return saved.part("query"), saved.part("gallery")
    raise InputError(
        f"{file} has rows of the splits {', '.join(map(repr, splits[:5]))}. Keep only the rows to score, or remove"
        " the split to score them all."
    )


def _aligned(file: Path, gallery: Saved, queries: Saved) -> Saved:
    """Two tables may list the same dimensions in different orders."""
    if gallery.dimensions == queries.dimensions or not set(gallery.dimensions) & set(queries.dimensions):
        return gallery
    if unshared := sorted(set(gallery.dimensions) ^ set(queries.dimensions)):
        raise InputError(f"Of {file} and the queries, only one has the column {unshared[0]!r}. Give both the same.")
    return replace(gallery, rows=gallery.rows[:, [gallery.dimensions.index(name) for name in queries.dimensions]])
