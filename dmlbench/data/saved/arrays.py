"""NumPy's and torch's files. Sizes are checked before anything is loaded, and no stored object is ever built."""

import math
import pickle
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

from numpy.lib import format as npy

from dmlbench.data.saved.contents import ARRAYS, Contents
from dmlbench.errors import InputError
from dmlbench.vectors import MOST_NUMBERS, check_size


def read_npy(file: Path, wanted: str) -> Contents:
    with _reading(file), file.open("rb") as stream:
        return Contents({wanted: _array(stream, str(file))})


def read_npz(file: Path, wanted: str) -> Contents:
    with _reading(file), zipfile.ZipFile(file) as archive:
        members = {member.removesuffix(".npy"): member for member in archive.namelist()}
        arrays = {}
        for name, member in _pick(file, members, wanted).items():
            with archive.open(member) as stream:
                arrays[name] = _array(stream, f"{name} in {file}")
    return Contents(arrays)


def read_pt(file: Path, wanted: str) -> Contents:
    import torch

    with _reading(file):
        try:
            stored = torch.load(file, "cpu", weights_only=True, mmap=zipfile.is_zipfile(file))
        except pickle.UnpicklingError:
            raise InputError(
                f"{file} is damaged, or holds objects whose loading could run code. Save only tensors, and lists of"
                " numbers or strings."
            ) from None
    return Contents(_pick(file, stored, wanted) if isinstance(stored, dict) else {wanted: stored})


def _pick(file: Path, stored: dict[Any, Any], wanted: str) -> dict[str, Any]:
    if len(lower := {str(name).lower(): array for name, array in stored.items()}) < len(stored):
        raise InputError(f"{file} has two arrays of one name, apart from letter case. Remove or rename one.")
    if wanted in lower:
        return {
            name: lower[name] for name in (ARRAYS if wanted == "embeddings" else [wanted, "split"]) if name in lower
        }
    if len(stored) == 1:
        return {wanted: next(iter(stored.values()))}
    found = ", ".join(map(str, list(stored)[:8])) or "nothing"
    raise InputError(f"{file} has no array named {wanted!r}: it holds {found}. Save them as embeddings and labels.")


def _array(stream: IO[bytes], name: str) -> Any:
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        raise InputError(
            f"{name} holds Python objects, whose loading could run code. Save labels as array.astype(str), and"
            " embeddings as numpy.stack(rows)."
        )
    check_size(name, math.prod(shape[:1]), math.prod(shape[1:]))
    if math.prod(shape) * dtype.itemsize > 8 * MOST_NUMBERS:
        raise InputError(f"{name} is larger than the limit of {8 * MOST_NUMBERS:,} bytes. Use shorter labels.")
    stream.seek(0)
    return npy.read_array(stream, allow_pickle=False)


@contextmanager
def _reading(file: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (
        OSError,
        EOFError,
        ValueError,
        LookupError,
        RuntimeError,
        TokenError,
        zipfile.BadZipFile,
        zlib.error,
    ) as fault:
        reason = str(fault).partition("\n")[0].partition(". ")[0] or "it ends too early"
        raise InputError(f"{file} is not a whole {file.suffix} file ({reason}). Save or copy it again.") from None
