"""Fit again with other networks, and put each query to every fit.

One fit's intervals take its features as given. Where no correction by kernels backs those up, as
with pictures or with two stages, they are a main source of error.
"""

import warnings
from collections.abc import Callable
from copy import copy
from functools import wraps
from typing import Any, TypeVar, cast

from scalekc.errors import OverlapWarning
from scalekc.inference.effect import Effect
from scalekc.inference.pooling import pool
from scalekc.regression.ridge import Fitter
from scalekc.regression.two_stage.structural import Structural

Method = TypeVar("Method", bound=Callable[..., Any])

_FITS_WITHOUT_BACKUP = 3


def fit_replicas(model: Any, fitter: Fitter) -> tuple[dict[str, Any], ...]:
    """Return the fitted attributes of each further fit that a model's features call for."""
    if model.lifted_ is None:
        return ()
    inputs = [model.variables_[role] for role in model.lifted_.factors]
    is_wide = any(variable.raw is not variable for variable in inputs)
    default = _FITS_WITHOUT_BACKUP if is_wide or isinstance(model.chain_, Structural) else 1
    states = []
    for number in range(1, model.features.n_fits or default):
        replica = copy(model)
        replica.replicas_ = ()
        replica._fit(replica._lift(fitter, number))
        states.append({name: own for name, own in vars(replica).items() if name.endswith("_")})
    return tuple(states)


def pooled(query: Method) -> Method:
    """Make a query, of one effect or a named tuple of them, answer from all of a model's fits."""

    @wraps(query)
    def answer(model: Any, *arguments: Any, **keywords: Any) -> Any:
        if not model.replicas_:
            return query(model, *arguments, **keywords)
        with warnings.catch_warnings(category=OverlapWarning, action="ignore"):
            fits = [model, *(_fitted_as(model, state) for state in model.replicas_)]
            found = [query(fit, *arguments, **keywords) for fit in fits]
        if not isinstance(found[0], Effect):
            return found[0]._make(map(pool, zip(*found, strict=True)))
        return pool(found)

    return cast(Method, answer)


def _fitted_as(model: Any, state: dict[str, Any]) -> Any:
    replica = copy(model)
    vars(replica).update(state)
    return replica
