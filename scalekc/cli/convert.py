"""Convert CSV, Parquet or Zarr data to a well-chunked, checksummed Zarr store."""

import argparse
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from scalekc.data.files import File
from scalekc.data.progress import Progress
from scalekc.data.zarr_writer import write_store


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("source", metavar="SOURCE", help="a path or URL")
    parser.add_argument("store", type=Path, metavar="DEST.zarr", help="the store to create")
    parser.add_argument("--columns", nargs="+", metavar="NAME", help="default: all")
    parser.add_argument(
        "--absent-chunks",
        choices=["check", "fill"],
        default="check",
        help="fill: read the absent Zarr chunks of a continuous column as its fill value",
    )


def run(options: argparse.Namespace) -> None:
    """Copy one block at a time."""
    blocks = File(options.source).blocks(options.columns, options.absent_chunks == "fill")
    rows = write_store(options.store, counted(blocks, "converting", None))
    print(f"Wrote {rows:,} rows to {options.store}.")


def counted(
    blocks: Iterator[Mapping[str, Any]], label: str, rows: int | None
) -> Iterator[Mapping[str, Any]]:
    """Report progress as the blocks go by."""
    with Progress(None).step(label, rows) as advance:
        for block in blocks:
            yield block
            advance(len(next(iter(block.values()))))
