"""Every raw column becomes either a matrix of numbers or a pandas categorical."""

import difflib
import re
from collections.abc import Collection, Iterable
from typing import Any, TypeAlias

import array_api_compat
import numpy as np
import pandas as pd

from scalekc.arrays import to_host
from scalekc.errors import InputError

Column: TypeAlias = Any
"""A (rows, width) array of numbers, or a ``pandas.Categorical``."""

Columns: TypeAlias = dict[str, Column]


class Dates(np.ndarray[Any, Any]):
    """A column of seconds since 1970, marked so that results can show them as dates again."""


MAX_LEVELS = 1000
_MAX_DIGIT_CODES = 100
_SMALLEST_SIDE = 8
_NUMBER_LIKE = re.compile(r"[-+(]?[$€£]?\s*[.,]?\d[\d\s.,'/:T-]*([eE][-+]?\d+)?[Z%$€£)]?")
_NUMERIC_KINDS = {"floating", "integer", "mixed-integer-float", "decimal"}


def as_column(name: str, raw: Any) -> Column:
    """Read strings and booleans as categories, and dates as seconds since 1970."""
    if isinstance(raw, Dates):
        return raw
    if array_api_compat.is_cupy_array(raw):
        raw = to_host(raw)
    if isinstance(raw, np.ma.MaskedArray):
        raw = np.ma.filled(raw.astype(float if raw.dtype.kind in "iuf" else object), np.nan)
    if not isinstance(raw, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        raw = np.asarray(raw, dtype=object if isinstance(raw, list | tuple) else None)
        if raw.ndim == 0:
            raise InputError(f"Column {name!r} is a single value, not an array.")
        if raw.dtype.kind in "iuf" or raw.ndim > 1:
            return _as_matrix(name, raw)
        raw = raw.astype(object) if raw.dtype.kind in "ST" else raw
    series = pd.Series(raw, copy=False)
    kind = pd.api.types.infer_dtype(series)
    if kind in {"datetime64", "datetime", "date"}:
        since = pd.to_datetime(series, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")
        return since.dt.total_seconds().to_numpy()[:, None].view(Dates)
    if kind in {"timedelta64", "timedelta"}:
        return pd.to_timedelta(series).dt.total_seconds().to_numpy()[:, None]
    if kind in _NUMERIC_KINDS:
        series = series.infer_objects()
        plain = isinstance(series.dtype, np.dtype) and series.dtype.kind in "iuf"
        return (series.to_numpy() if plain else series.to_numpy(float, na_value=np.nan))[:, None]
    if kind == "categorical":
        return series.array
    if kind in {"string", "boolean", "bytes", "empty"}:
        return pd.Categorical(series.str.decode("utf-8") if kind == "bytes" else series)
    raise InputError(
        f"Column {name!r} holds {kind} values. Give it one type: numbers, dates or text labels."
    )


def _as_matrix(name: str, raw: Any) -> Column:
    if raw.dtype.kind not in "iuf":
        try:
            raw = raw.astype(float, casting="unsafe" if raw.dtype == object else "safe")
        except (TypeError, ValueError):
            raise InputError(f"{name!r} has several columns, so it must hold numbers.") from None
    return raw.reshape(len(raw), int(np.prod(raw.shape[1:])))


def is_category(column: Column) -> bool:
    """Tell a categorical from a matrix of numbers."""
    return isinstance(column, pd.Categorical)


def is_image(shape: tuple[int, ...]) -> bool:
    """Tell whether one row's shape is a picture's, with or without channels."""
    return len(shape) in (2, 3) and sorted(shape)[-2] >= _SMALLEST_SIDE


def missing_rows(column: Column) -> Any:
    """Mark the rows that hold NaN, infinity or no label."""
    if is_category(column):
        return column.codes < 0
    finite = np.isfinite(column)
    return np.zeros(len(column), bool) if finite.all() else ~finite.all(axis=1)


def row_count(columns: Columns) -> int:
    """Return the length that all the columns share."""
    lengths = {name: column.shape[0] for name, column in columns.items()}
    if len(set(lengths.values())) > 1:
        listed = ", ".join(f"{name!r} has {length:,}" for name, length in lengths.items())
        raise InputError(f"The columns have unequal lengths: {listed}.")
    return next(iter(lengths.values()), 0)


def require_columns(wanted: Iterable[str], present: Iterable[Any]) -> None:
    """Refuse a name that the data lack or hold twice."""
    present = list(present)
    for name in wanted:
        if present.count(name) > 1:
            raise InputError(f"The data have more than one column named {name!r}.")
        if name not in present:
            labels = [str(label) for label in present]
            raise InputError(f"The data have no column {name!r}. {suggestion(str(name), labels)}")


def suggestion(word: str, choices: Collection[str]) -> str:
    """Offer the closest choice, or list them."""
    folded = {choice.casefold(): choice for choice in choices}
    if close := difflib.get_close_matches(word.casefold(), folded, n=1):
        return f"Did you mean {folded[close[0]]!r}?"
    listed = ", ".join(map(repr, list(choices)[:20]))
    return f"The choices are: {listed}{', ...' if len(choices) > 20 else ''}."


def check_levels(name: str, levels: Collection[Any]) -> None:
    """Refuse numbers held as text, and more categories than can be fitted."""
    numbers = [v for v in levels if isinstance(v, str) and _NUMBER_LIKE.fullmatch(v.strip())]
    are_codes = len(numbers) == len(levels) <= _MAX_DIGIT_CODES and all(map(str.isdigit, numbers))
    if len(numbers) > max(10, len(levels) / 2) and not are_codes:
        strays = sorted(map(str, set(levels) - set(numbers)))
        example = f"{min(numbers)!r}" + (f" beside {strays[0]!r}" if strays else "")
        raise InputError(
            f"Column {name!r} holds numbers or dates as text, such as {example}. Convert it to "
            "numbers or dates or, if these are labels, start each with a letter."
        )
    if len(levels) > MAX_LEVELS:
        raise InputError(
            f"Column {name!r} has more than {MAX_LEVELS:,} categories. Merge rare ones or, if it "
            "identifies clusters of rows, pass it as groups=."
        )
