"""A user's own dataset: a folder per class, a table of images, or saved features."""

from pathlib import Path

from dmlbench.data.manifest import Manifest
from dmlbench.data.own.features import read_features
from dmlbench.data.own.folders import list_folders
from dmlbench.data.own.listing import is_listing, read_listing
from dmlbench.data.own.photos import open_photo
from dmlbench.data.own.splits import arranged


def read(path: Path) -> Manifest:
    if path.is_dir():
        return Manifest(arranged(path, list_folders(path)), opener=open_photo)
    if is_listing(path):
        return Manifest(arranged(path, read_listing(path)), opener=open_photo)
    return read_features(path)
