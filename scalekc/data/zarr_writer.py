"""Write blocks of columns to a complete, checksummed Zarr store, and any file atomically."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from scalekc.arrays import Host
from scalekc.data.columns import Dates, as_column, is_category
from scalekc.data.parts import rows_per_part
from scalekc.data.zarr_reader import COMPLETE, KIND, NO_LABEL
from scalekc.errors import InputError, ScalekcError

PARTIAL = ".partial-"
"""The start of the name of anything that is still being written."""


def require_writable(destination: Path, overwrite: bool = False) -> None:
    """Refuse to replace anything unasked, or to write where it cannot be done."""
    if os.path.lexists(destination) and not overwrite:
        raise InputError(f"{str(destination)!r} exists already. Remove it or choose another name.")
    if not (destination.parent.is_dir() and os.access(destination.parent, os.W_OK)):
        raise InputError(f"{str(destination.parent)!r} is not a folder that can be written to.")


def make_folder(folder: Path) -> None:
    """Create a folder if need be, and prove that it takes a file."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(b"probe")
    except OSError as error:
        raise InputError(f"Cannot write in {str(folder)!r}: {error.strerror}.") from error


@contextmanager
def staged(destination: str | os.PathLike[str], overwrite: bool = False) -> Iterator[Path]:
    """Yield a path to write to, which becomes ``destination`` only if all goes well."""
    destination = Path(destination)
    require_writable(destination, overwrite)
    try:
        # Zarr may still be writing other chunks when one of them fails.
        with tempfile.TemporaryDirectory(
            prefix=PARTIAL, dir=destination.parent, ignore_cleanup_errors=True
        ) as folder:
            new = Path(folder) / "new"
            yield new
            for file in filter(Path.is_file, [new, *new.rglob("*")]):
                with file.open("rb+") as handle:
                    os.fsync(handle.fileno())  # or a dying node could leave the name and no data
            old = Path(folder) / "old"
            try:
                if overwrite and destination.is_dir():
                    destination.rename(old)
                new.replace(destination)
            finally:
                if old.exists() and not destination.exists():
                    old.rename(destination)
    except OSError as error:
        raise ScalekcError(
            f"Cannot write {str(destination)!r}: {error.strerror or error}."
        ) from error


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
