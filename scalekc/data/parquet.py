"""Parts from a Parquet file or a folder of them."""

from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.dataset

from scalekc.data.columns import require_columns
from scalekc.data.parts import BLOCK_ROWS, Part, consecutive_parts
from scalekc.errors import InputError


def parquet_parts(filesystem: Any, location: str, names: list[str] | None) -> list[Part]:
    """Make a part of each row group, or of several small ones."""
    try:
        dataset = pyarrow.dataset.dataset(location, filesystem=filesystem, partitioning="hive")
        files = list(dataset.get_fragments())
        # One file may hold as integers what another holds as decimals.
        schemas = [dataset.schema, *(file.physical_schema for file in files)]
        schema = pa.unify_schemas(schemas, promote_options="permissive")
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{location!r} is neither a Zarr group nor Parquet: {error}") from error
    if not files:
        raise InputError(f"The folder {location!r} holds no data.")
    names = names or [name for name in schema.names if not name.startswith("__index_level_")]
    require_columns(names, schema.names)
    lengths: list[int] = []
    runs: list[list[Any]] = []
    for piece in (piece for file in files for piece in file.split_by_row_group()):
        if not runs or lengths[-1] >= BLOCK_ROWS:
            lengths.append(0)
            runs.append([])
        lengths[-1] += piece.row_groups[0].num_rows
        runs[-1].append(piece)
    return consecutive_parts(lengths, [partial(_read, run, schema, names) for run in runs])


def _read(pieces: list[Any], schema: Any, names: list[str]) -> dict[str, Any]:
    tables = []
    for piece in pieces:
        try:
            tables.append(piece.to_table(schema=schema, columns=names, use_threads=False))
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"Cannot read {piece.path!r}: {error}") from error
    table = pa.concat_tables(tables)
    return {name: table[name].to_pandas(strings_to_categorical=True) for name in names}
