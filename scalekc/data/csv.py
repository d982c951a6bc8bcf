"""Delimited text. DuckDB finds the dialect, and every row then decides each column's type."""

import glob
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import duckdb
import pyarrow as pa
from fsspec.implementations.local import LocalFileSystem

from scalekc.data.columns import MAX_LEVELS, require_columns
from scalekc.data.parts import BLOCK_ROWS
from scalekc.errors import InputError
from scalekc.resources import thread_count

_MOST_TITLE_ROWS, _TRIAL_ROWS = 50, 40
# In a column of numbers or dates these are gaps. In a column of labels they are labels.
_GAPS = "('', 'na', 'n/a', 'nan', 'null', 'none', '#n/a', '<na>', '.', '-', '?')"
_GROUPED, _WHOLE = r"-?[1-9]\d{0,2}[.,]\d{3}", r"-?\d{1,3}"
_GROUPABLE = re.compile(f"{_GROUPED}|{_WHOLE}")
_DATE_FORMS = (
    *(
        f"{order}{time}"
        for order in ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y")
        for time in ("", " %H:%M", " %H:%M:%S")
    ),
    *("%d-%m-%Y", "%m-%d-%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%d %B %Y", "%B %d, %Y"),
)
_READINGS = {
    "numbers": "TRY_CAST({0} AS DOUBLE)",
    "numbers with commas": "IF('.' IN {0}, NULL, TRY_CAST(replace({0}, ',', '.') AS DOUBLE))",
    "booleans": "IF(lower({0}) IN ('true', 'false'), lower({0}) = 'true', NULL)",
    "dates": "IF({0} ~ '[0-9]{{4}}.*', TRY_CAST({0} AS TIMESTAMPTZ)::TIMESTAMP, NULL)",
} | {
    f"dates like {form}": "IF({0} ~ '.*[0-9]{{4}}.*', try_strptime({0}, '" + form + "'), NULL)"
    for form in _DATE_FORMS
}


class TextTable:
    """The cells below the header of one file."""

    def __init__(self, connection: Any, source: str, path: str) -> None:
        self._connection, self._path = connection, path
        options = (
            "all_varchar=true, header=false, hive_partitioning=false, comment='', null_padding=true"
        )
        options += ", parallel=false"  # padding and quoted line breaks cannot both be parallel
        cells = connection.sql(f"FROM read_csv({duckdb.ConstantExpression(source)}, {options})")
        trimmed = ", ".join(f"nullif(trim({name}), '') AS {name}" for name in cells.columns)
        cells = cells.project(trimmed).filter(f"coalesce({', '.join(cells.columns)}) IS NOT NULL")
        first = cells.limit(_MOST_TITLE_ROWS).fetchall()
        if not first:
            raise InputError(f"{path!r} has no rows.")
        filled = [sum(cell is not None for cell in row) for row in first]
        # A title fills fewer cells than the header, which may leave an index column unnamed.
        at = next(at for at, n in enumerate(filled) if n == max(filled) or n >= max(filled) - 1 > 1)
        self._header = [
            (name, key) for name, key in zip(first[at], cells.columns, strict=True) if name
        ]
        self._cells = cells.limit(2**61, at + 1)
        self.names = [name for name, _ in self._header]

    def _key(self, name: str) -> str:
        """Find a column, in another letter case if that leaves no doubt."""
        alike = [own for own in self.names if own.casefold() == str(name).casefold()]
        name = alike[0] if len(alike) == 1 else name
        require_columns([name], self.names)
        return dict(self._header)[name]

    def typed(self, names: list[str]) -> dict[str, str]:
        """Return the SQL that reads each column as the one type that all its cells have."""
        keys = {name: self._key(name) for name in names}
        cells = {name: f"IF(lower({key}) IN {_GAPS}, NULL, {key})" for name, key in keys.items()}
        trials: dict[tuple[str, str], str] = {}
        # The first rows rule out most readings, which are then not tried on the rest.
        head = self._cells.limit(_TRIAL_ROWS).project(", ".join(cells.values())).fetchall()
        examples = pa.table(
            {
                "name": [*range(len(names))] * len(head),
                "cell": pa.array([c for row in head for c in row], pa.string()),
            }
        )
        fitting = ", ".join(_all_read(sql, "cell") for sql in _READINGS.values())
        fits = {
            at: own
            for at, *own in self._connection.from_arrow(examples)
            .aggregate(f"name, {fitting}", "name")
            .fetchall()
        }
        for at, (name, key) in enumerate(keys.items()):
            kinds = [kind for kind, fit in zip(_READINGS, fits.get(at, ()), strict=False) if fit]
            trials |= {(name, kind): _all_read(_READINGS[kind], cells[name]) for kind in kinds}
            could_group = all(_GROUPABLE.fullmatch(row[at] or "0") for row in head)
            trials[name, "grouped"] = _looks_grouped(key) if could_group else "min(NULL)"
        found = dict(
            zip(
                trials, self._cells.aggregate(", ".join(trials.values())).fetchall()[0], strict=True
            )
        )
        readings = {name: self._reading(name, found) for name in names}
        return {
            name: _READINGS[kind].format(cells[name]) if kind else keys[name]
            for name, kind in readings.items()
        }

    def _reading(self, name: str, found: dict[tuple[str, str], Any]) -> str | None:
        kinds = [kind for kind in _READINGS if found.get((name, kind))]
        if len(kinds) > 1 and kinds[0].startswith("dates like"):
            raise InputError(
                f"Column {name!r} of {self._path!r} could hold {kinds[0]} or {kinds[1]}. Write "
                "dates like 2024-01-31."
            )
        if kinds and (example := found[name, "grouped"]):
            raise InputError(
                f"Column {name!r} of {self._path!r} holds {example!r}, whose separator could mark "
                "decimals or thousands. Save the numbers without thousands separators."
            )
        return kinds[0] if kinds else None

    def blocks(self, names: list[str]) -> Iterator[dict[str, Any]]:
        """Yield the named columns, a block at a time."""
        table = self._cells.project(", ".join(self.typed(names).values()))
        spellings: dict[str, dict[str, str]] = {name: {} for name in names}
        for batch in table.to_arrow_reader(BLOCK_ROWS):
            pairs = zip(names, batch.columns, strict=True)
            block = {name: column.to_pandas(strings_to_categorical=True) for name, column in pairs}
            for name, column in block.items():
                if column.dtype == "category":
                    self._require_one_spelling(name, column.cat.categories, spellings[name])
            yield block

    def _require_one_spelling(self, name: str, labels: Any, seen: dict[str, str]) -> None:
        for label in labels if max(len(labels), len(seen)) <= MAX_LEVELS else ():
            first = seen.setdefault(unicodedata.normalize("NFKC", label).casefold(), label)
            if first != label:
                raise InputError(
                    f"Column {name!r} of {self._path!r} holds both {first!a} and {label!a}. If "
                    "they are one label, spell them alike. If not, rename one."
                )


def _all_read(reading: str, cell: str) -> str:
    return f"count({reading.format(cell)}) = count({cell})"


def _looks_grouped(key: str) -> str:
    """Return SQL for an example, if any separator always has three digits after it, as in 1,250.

    Decimals written with a point are either all that long, or some are shorter.
    """
    grouped, whole = (f"regexp_full_match({key}, '{form}')" for form in (_GROUPED, _WHOLE))
    return (
        f"IF(bool_and({grouped} OR {whole}) AND (bool_or({whole}) OR bool_or(',' IN {key})), "
        f"min({key}) FILTER ({grouped}), NULL)"
    )


@contextmanager
def text_table(filesystem: Any, location: str) -> Iterator[TextTable]:
    """Open a file, and name it in any of DuckDB's complaints."""
    settings = {
        "threads": thread_count(),
        "temp_directory": "",
        "autoinstall_known_extensions": False,
    }
    source = glob.escape(location)
    with duckdb.connect(config=settings) as connection:
        connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        if not isinstance(filesystem, LocalFileSystem):
            connection.register_filesystem(filesystem)
            source = filesystem.unstrip_protocol(source)
        try:
            yield TextTable(connection, source, location)
        except duckdb.Error as error:
            cause = " ".join(str(error).partition("Possible")[0].split())[:400]
            raise InputError(
                f"{location!r} is not UTF-8 text with the same columns and line ending in every "
                f"row: {cause}"
            ) from error
