"""Write blocks of columns to a complete, checksummed Zarr store."""

import os
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from scalekc.arrays import Host
from scalekc.data.columns import Dates, as_column, is_category
from scalekc.data.parts import rows_per_part
from scalekc.data.staging import staged
from scalekc.data.zarr_reader import COMPLETE, KIND, NO_LABEL
from scalekc.errors import InputError


def write_store(destination: str | os.PathLike[str], blocks: Iterable[Mapping[str, Any]]) -> int:
    """Append each block of columns to a new store, and return the number of rows."""
    with staged(destination) as path:
        group = zarr.open_group(path, mode="w-", zarr_format=3)
        arrays: dict[str, Any] = {}
        for block in blocks:
            stored = {name: _stored(name, values) for name, values in block.items()}
            chunk = rows_per_part(values for values, _ in stored.values())
            for name, (values, kind) in stored.items():
                if name not in arrays:
                    arrays[name] = create_array(group, name, values, chunk, kind)
                if kind != arrays[name].attrs.get(KIND):
                    values = _gaps(name, block[name], arrays[name])
                arrays[name].append(values)
        if not arrays:
            raise InputError("The table has no rows.")
    return max(array.shape[0] for array in arrays.values())


def _stored(name: str, raw: Any) -> tuple[Host, str | None]:
    """Return a plain array, and what it stands for. Any block of a table's column may have gaps."""
    if type(raw) is np.ndarray and raw.dtype.kind in "biuf":
        return raw, None
    column = as_column(name, raw)
    if not is_category(column):
        values = np.asarray(column, np.float32 if column.dtype == np.float32 else float)
        kind = "seconds" if isinstance(column, Dates) else None
        return (values[:, 0] if values.shape[1] == 1 else values), kind
    if column.categories.inferred_type == "boolean":
        return np.r_[column.categories, -1].astype(np.int8)[column.codes], "booleans"
    labels = np.array([*map(str, column.categories), NO_LABEL], np.dtypes.StringDType())
    return labels[column.codes], "labels"


def _gaps(name: str, raw: Any, array: Any) -> Host:
    """Stand in for a block whose kind does not show because it has no values."""
    if not np.all(pd.isna(raw)):
        raise InputError(f"Column {name!r} holds different kinds of value in different rows.")
    gap = {"booleans": -1, "labels": NO_LABEL}.get(array.attrs.get(KIND), np.nan)
    return np.full(np.shape(raw), gap, array.dtype)


def create_array(group: Any, name: str, like: Host, chunk: int, kind: str | None = None) -> Any:
    """Create an array with no rows yet, all of whose chunks will be written."""
    return group.create_array(
        quote(name, safe=" ").replace(".", "%2E").replace("__", "%5F_"),
        shape=(0, *like.shape[1:]),
        chunks=(chunk, *like.shape[1:]),
        dtype=like.dtype,
        # A chunk lost in the middle of a fit must not read as a plausible number.
        fill_value=np.nan if like.dtype.kind == "f" else None,
        compressors=(BloscCodec(cname="lz4", clevel=1, shuffle="shuffle"), Crc32cCodec()),
        attributes={COMPLETE: True} | ({KIND: kind} if kind else {}),
        config={"write_empty_chunks": True},
    )
