"""Embeddings in Parquet: one column of vectors, or a column for each dimension."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow.parquet import ParquetFile

from dmlbench.data.saved.columns import choose_dimensions, numbered, refuse_ids
from dmlbench.data.saved.contents import TEXT_COLUMNS, Contents
from dmlbench.errors import InputError
from dmlbench.sheets.headers import column_name
from dmlbench.vectors import check_size

_VECTOR_NAMES = ("embedding", "embeddings", "vector", "features")


def read_parquet(file: Path, wanted: str) -> Contents:
    try:
        with ParquetFile(file) as source:
            return _contents(file, source, wanted)
    except (OSError, pa.ArrowException) as fault:
        raise InputError(f"{file} is not a whole Parquet file ({str(fault).strip()}). Save or copy it again.") from None


def _contents(file: Path, source: Any, wanted: str) -> Contents:
    named = [(column_name(field.name), field) for field in source.schema_arrow if column_name(field.name)]
    fields, count = dict(named), source.metadata.num_rows
    if len(fields) < len(named):
        raise InputError(f"{file} has two columns of one name, apart from letter case. Remove or rename one.")
    if not count:
        raise InputError(f"{file} has no rows.")
    groups = map(source.metadata.row_group, range(source.num_row_groups))
    values = sum(group.column(place).num_values for group in groups for place in range(group.num_columns))
    check_size(str(file), count, values // count)

    def read(names: list[str]) -> list[Any]:
        return source.read([fields[name].name for name in names]).columns

    text = [name for name in TEXT_COLUMNS if name in fields]
    arrays = {TEXT_COLUMNS[name]: column.to_pylist() for name, column in zip(text, read(text), strict=True)}
    if wanted == "labels":
        return Contents(arrays)
    lists = [
        name
        for name, field in fields.items()
        if _is_number(getattr(field.type, "value_type", None)) and field.type.num_fields
    ]
    numeric = [name for name, field in fields.items() if _is_number(field.type)]
    if unusable := [name for name in _VECTOR_NAMES if name in fields and name not in lists]:
        raise InputError(f"{file}: {unusable[0]!r} holds {fields[unusable[0]].type}. Save it as flat lists of numbers.")
    if lists:
        used, dimensions = [_vector_column(file, lists, numeric)], []
        rows = _stacked(file, read(used)[0].combine_chunks())
    else:
        used = dimensions = choose_dimensions(file, numeric)
        rows = np.column_stack([column.cast(pa.float64(), safe=False).to_numpy() for column in read(used)])
        refuse_ids(file, dimensions, rows)
    ignored = fields.keys() - {*used, *text}
    return Contents(arrays | {"embeddings": rows}, tuple(dimensions), tuple(sorted(ignored)))


def _is_number(kind: Any) -> bool:
    return kind is not None and (pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind))


def _vector_column(file: Path, lists: list[str], numeric: list[str]) -> str:
    chosen = [name for name in lists if name in _VECTOR_NAMES]
    if len(chosen) == 1:
        return chosen[0]
    if len(rivals := [*lists, *numbered(numeric)]) > 1:
        raise InputError(f"{file}: both {rivals[0]!r} and {rivals[1]!r} could hold the embedding. Remove one.")
    return lists[0]


def _stacked(file: Path, vectors: Any) -> Any:
    lengths = vectors.value_lengths().fill_null(0).to_numpy()
    if len(uneven := np.flatnonzero(lengths != lengths[0])):
        raise InputError(
            f"{file} has {lengths[0]} numbers in row 0, and {lengths[uneven[0]]} in row {uneven[0]}."
            " All embeddings must have one length."
        )
    return vectors.flatten().to_numpy(zero_copy_only=False).reshape(len(lengths), lengths[0])
