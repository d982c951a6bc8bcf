"""Hash whatever decides a step's result: arrays, settings and the functions that use them."""

import hashlib
import pickle
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import numpy as np
import pandas as pd


def digest(value: Any) -> str:
    """Return a hash that is the same in every process. A function counts by its name."""
    state = hashlib.sha256()
    for piece in _pieces(value):
        state.update(len(piece).to_bytes(8) + piece)
    return state.hexdigest()[:32]


def _pieces(value: Any) -> Iterator[bytes]:
    value = value.item() if isinstance(value, np.generic) else value
    yield type(value).__name__.encode()
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        yield from (f"{value.dtype}{value.shape}".encode(), value.tobytes())
    elif (parts := _parts(value)) is not None:
        yield str(len(parts)).encode()
        for part in parts:
            yield from _pieces(part)
    else:
        yield pickle.dumps(value)


def _parts(value: Any) -> list[Any] | None:
    if is_dataclass(value) and not isinstance(value, type):
        return [getattr(value, field.name) for field in fields(value) if field.compare]
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, list | tuple | np.ndarray):
        return list(value)
    if isinstance(value, pd.Categorical):
        return [value.codes, value.categories.tolist()]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, MethodType):
        return [value.__self__, value.__func__]
    return [value.__qualname__] if isinstance(value, FunctionType) else None
