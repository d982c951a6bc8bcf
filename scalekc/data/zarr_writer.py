"""Write blocks of columns to a complete, checksummed Zarr store."""

import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from scalekc.data.parts import BLOCK_ROWS
from scalekc.data.zarr_reader import COMPLETE
from scalekc.errors import InputError, ScalekcError


def require_writable(destination: Path) -> None:
    """Refuse to replace anything, or to write where it cannot be done."""
    if destination.exists():
        raise InputError(f"{str(destination)!r} exists already. Remove it or choose another name.")
    if not (destination.parent.is_dir() and os.access(destination.parent, os.W_OK)):
        raise InputError(f"{str(destination.parent)!r} is not a folder that can be written to.")


@contextmanager
def staged(destination: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a path to write to, which becomes ``destination`` only if all goes well."""
    destination = Path(destination)
    require_writable(destination)
    try:
        with tempfile.TemporaryDirectory(dir=destination.parent, prefix=".partial-") as folder:
            yield Path(folder) / "new"
            (Path(folder) / "new").rename(destination)
    except OSError as error:
        raise ScalekcError(f"Cannot write {str(destination)!r}: {error.strerror}.") from error


def write_store(destination: str | os.PathLike[str], blocks: Iterable[Mapping[str, Any]]) -> int:
    """Append each block of numeric arrays to a new store, and return the number of rows."""
    with staged(destination) as path:
        group = zarr.open_group(path, mode="w-", zarr_format=3)
        arrays: dict[str, Any] = {}
        for block in blocks:
            for name, values in block.items():
                if name not in arrays:
                    arrays[name] = _create(group, name, values)
                arrays[name].append(values)
    return max((array.shape[0] for array in arrays.values()), default=0)


def _create(group: Any, name: str, values: Any) -> Any:
    return group.create_array(
        quote(name, safe=" ").replace(".", "%2E"),
        shape=(0, *values.shape[1:]),
        chunks=(BLOCK_ROWS, *values.shape[1:]),
        dtype=values.dtype,
        # A chunk lost in the middle of a fit must not read as a plausible number.
        fill_value=np.nan if values.dtype.kind == "f" else None,
        compressors=(BloscCodec(cname="lz4", clevel=1, shuffle="shuffle"), Crc32cCodec()),
        attributes={COMPLETE: True},
        config={"write_empty_chunks": True},
    )
