"""Write a file or a folder so that it appears whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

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
