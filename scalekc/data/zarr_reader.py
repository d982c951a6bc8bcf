"""Parts from Zarr arrays, with a check for chunks that were never written."""

import math
from functools import partial
from itertools import product
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import zarr
from zarr.core.sync import collect_aiterator

from scalekc.data.columns import Dates, as_column, require_columns, row_count
from scalekc.data.parts import Part, rows_per_part
from scalekc.errors import InputError

COMPLETE = "scalekc_complete"
"""Attribute of an array that scalekc wrote, and which therefore has every chunk."""

KIND = "scalekc_kind"
"""Attribute of such an array that holds "labels", "booleans" or "seconds" since 1970."""
NO_LABEL = "␀"
_MAX_DISCRETE_VALUES = 20
_ENCODING_ATTRIBUTES = {"_ARRAY_DIMENSIONS", "_FillValue", "scale_factor", "add_offset", "units"}


def open_group(path: str) -> Any:
    """Open a group read-only, so that nothing is ever created."""
    try:
        return zarr.open_group(path, mode="r")
    except (ValueError, KeyError, TypeError, AttributeError, OSError) as error:
        raise InputError(f"{path!r} does not open as a Zarr group: {error}") from error


def group_parts(group: Any, names: list[str] | None, fill_absent: bool) -> list[Part]:
    """Make parts of the named arrays or of all, decoding those that xarray packed or masked."""
    try:
        stored = {unquote(key) if COMPLETE in a.attrs else key: a for key, a in group.arrays()}
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"The Zarr group has an array with damaged metadata: {error}") from error
    names = names or [name for name, array in stored.items() if array.ndim]
    if not names:
        raise InputError("The Zarr group holds no arrays.")
    require_columns(names, stored)
    arrays = {name: stored[name] for name in names}
    decoded = {}
    if encoded := [name for name in names if _written_by_xarray(arrays[name])]:
        import xarray

        dataset = xarray.open_zarr(
            group.store,
            group=group.path,
            chunks=None,
            consolidated=False,
            create_default_indexes=False,
        )
        decoded = {name: dataset[name].variable for name in encoded}
    return array_parts(arrays, fill_absent, decoded)


def _written_by_xarray(array: Any) -> bool:
    named = "_ARRAY_DIMENSIONS" in array.attrs or getattr(array.metadata, "dimension_names", None)
    needs_decoding = (_ENCODING_ATTRIBUTES | {"dtype", "missing_value"}) & set(array.attrs)
    return bool(named and needs_decoding)


def array_parts(
    arrays: dict[str, Any], fill_absent: bool, decoded: dict[str, Any] | None = None
) -> list[Part]:
    """Make parts that follow the longest chunks. Arrays held in memory may be mixed in."""
    stored = {name: array for name, array in arrays.items() if isinstance(array, zarr.Array)}
    held = {name: as_column(name, array) for name, array in arrays.items() if name not in stored}
    rows = row_count(stored | held)
    for name, array in stored.items():
        if COMPLETE in array.attrs or not fill_absent:
            _refuse_lost_chunks(name, array)
    wanted = rows_per_part(stored.values())
    chunk = max(array.chunks[0] for array in stored.values())
    if chunk > wanted:  # a narrow array's long chunks must not pull in as many rows of a wide one
        widest = max(stored.values(), key=lambda array: array.nbytes)
        chunk = min(chunk, max(4 * wanted, widest.chunks[0]))
    step = chunk * max(1, round(wanted / chunk))
    readers = stored | (decoded or {})
    parts = []
    for start in range(0, rows, step):
        stop = min(start + step, rows)
        local = {name: column[start:stop] for name, column in held.items()}
        parts.append(Part(start, stop, partial(_read, readers, local, start, stop)))
    return parts


def _read(arrays: dict[str, Any], held: dict[str, Any], start: int, stop: int) -> dict[str, Any]:
    return held | {name: _read_rows(name, array, start, stop) for name, array in arrays.items()}


def _read_rows(name: str, array: Any, start: int, stop: int) -> Any:
    try:
        values = np.asarray(array[start:stop])
    except Exception as error:  # each codec has its own error types
        raise InputError(
            f"Array {name!r} is damaged or unreadable in rows {start:,} to {stop - 1:,}: {error}"
        ) from error
    match array.attrs.get(KIND):
        case "labels":
            return pd.Categorical(np.where(values == NO_LABEL, None, values.astype(object)))  # type: ignore[call-overload]
        case "booleans":
            return pd.Categorical.from_codes(values, [False, True])
        case "seconds":
            return values[:, None].view(Dates)
    return values


def read_whole(name: str, array: Any) -> Any:
    """Read an array that scalekc wrote, refusing one with a lost chunk."""
    _refuse_lost_chunks(name, array)
    return _read_rows(name, array, 0, array.shape[0])


def _refuse_lost_chunks(name: str, array: Any) -> None:
    shape = array.shards or array.chunks
    grid = product(
        *(range(math.ceil(n / size)) for n, size in zip(array.shape, shape, strict=True))
    )
    prefix = f"{array.path}/" if array.path else ""
    keys = set(collect_aiterator(array.store.list_prefix(prefix)))
    written = {at: prefix + array.metadata.encode_chunk_key(at) in keys for at in grid}
    for at in {at[1:]: at for at in reversed(written) if not written[at]}.values():
        rows = f"rows {at[0] * shape[0]:,} to {min((at[0] + 1) * shape[0], array.shape[0]) - 1:,}"
        if COMPLETE in array.attrs:
            raise InputError(f"Array {name!r} has lost the chunk with {rows}. Write it again.")
        siblings = [other for other in written if written[other] and other[1:] == at[1:]]
        if any(
            _is_continuous(array, other, shape) for other in siblings[:: len(siblings) // 4 + 1]
        ):
            raise InputError(
                f"Array {name!r} has no chunk for {rows}, which suggests an unfinished write. If "
                f"those rows really are all {array.fill_value}, pass absent_chunks='fill'."
            )


def _is_continuous(array: Any, at: tuple[int, ...], shape: tuple[int, ...]) -> bool:
    if array.dtype.kind not in "iufmM":
        return False
    values = array[
        tuple(slice(i * size, (i + 1) * size) for i, size in zip(at, shape, strict=True))
    ]
    return len(pd.unique(values.ravel())) > min(_MAX_DISCRETE_VALUES, max(2, values.size // 2))
