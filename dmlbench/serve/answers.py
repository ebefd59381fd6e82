"""The content of each response."""

import io
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from fastapi import HTTPException, UploadFile

from dmlbench.analysis.plots.style import save_plot, short
from dmlbench.serve.datasets import Dataset
from dmlbench.serve.gallery import Found
from dmlbench.serve.searcher import Searcher
from dmlbench.serve.uploads import decode

_LONGEST_SHOWN_SIDE = 512


def picture(dataset: Dataset, image_id: int) -> bytes:
    shown, encoded = dataset.image(_known(dataset, image_id)), io.BytesIO()
    shown.thumbnail((_LONGEST_SHOWN_SIDE, _LONGEST_SHOWN_SIDE))
    shown.save(encoded, "PNG", compress_level=1)
    return encoded.getvalue()


def reliability_plot(searcher: Searcher) -> bytes:
    title = short(f"{searcher.dataset.name}, {searcher.loss}", 48)
    with TemporaryDirectory() as folder:
        save_plot(partial(searcher.gallery.reliability.draw, title), file := Path(folder) / "reliability.png")
        return file.read_bytes()


def search_upload(searcher: Searcher, image: UploadFile) -> dict[str, Any]:
    found, in_gallery = searcher.search(decode(image.file.read()))
    return _answer(searcher, found) | {"in_gallery": in_gallery}


def search_id(searcher: Searcher, image_id: int) -> dict[str, Any]:
    found = searcher.gallery.search_with(_known(searcher.dataset, image_id))
    return _answer(searcher, found) | {"query": _described(searcher, image_id)}


def _answer(searcher: Searcher, found: Found) -> dict[str, Any]:
    measured = searcher.gallery.reliability
    return {
        "results": [
            _described(searcher, image_id) | {"similarity": similarity}
            for image_id, similarity in zip(found.ids, found.similarities, strict=True)
        ],
        "confidence": found.confidence,
        "dataset": searcher.dataset.name,
        "loss": searcher.loss,
        "seed": searcher.seed,
        "distance": searcher.distance,
        "calibration": {"error": measured.error, "classes": measured.classes, "queries": len(measured.right)},
    }


def _described(searcher: Searcher, image_id: int) -> dict[str, Any]:
    dataset = searcher.dataset
    label = dataset.task.class_names[searcher.gallery.labels[image_id]]
    return {"id": image_id, "label": label, "image": f"/api/images/{dataset.name}/{image_id}"}


def _known(dataset: Dataset, image_id: int) -> int:
    if not 0 <= image_id < len(dataset):
        raise HTTPException(404, f"The images of {dataset.name} have the ids 0 to {len(dataset) - 1}.")
    return image_id
