"""What the causal estimators share: roles, doses and the fit of an adjusted regression."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from scalekc.arrays import Host
from scalekc.data.dataset import Schema
from scalekc.data.encoding import Numbers, Variable
from scalekc.data.points import encode_points, split_points
from scalekc.errors import InputError
from scalekc.estimators.base import OUTCOME, Estimator
from scalekc.regression.propensity import TREATMENT
from scalekc.regression.ridge import Fitter

Names = str | Sequence[str]

FEWEST_ROWS = 10


class CausalEstimator(Estimator, ABC):
    """Base class of the estimators whose roles are column names."""

    variables_: dict[str, Variable]

    def fit(
        self,
        data: Any,
        *,
        weights: str | None = None,
        groups: str | None = None,
        missing: str = "raise",
        absent_chunks: str = "check",
    ) -> Self:
        """Fit the model. It keeps no reference to the data.

        Parameters
        ----------
        data : path, data frame, xarray.Dataset or mapping of arrays
            The table. A path names a Zarr group or Parquet data.
        weights : str, optional
            A column of sampling weights. Only their ratios matter.
        groups : str, optional
            A column that marks clusters of dependent rows.
        missing : {"raise", "drop"}
            What to do with rows that hold NaN, infinity or no label.
        absent_chunks : {"check", "fill"}
            ``"fill"`` reads the absent Zarr chunks of a continuous column as its fill value.

        Returns
        -------
        self
        """
        _require_choice("missing", missing, ("raise", "drop"))
        _require_choice("absent_chunks", absent_chunks, ("check", "fill"))
        for option, name in (("weights", weights), ("groups", groups)):
            if not isinstance(name, str | None):
                raise InputError(f"{option} must be the name of a column of the data.")
        roles = _check_roles(self._roles())
        schema = Schema(roles, [OUTCOME], [TREATMENT], weights, groups, missing == "drop")
        with self._fitter(data, schema, absent_chunks == "fill") as fitter:
            _check_data(fitter)
            self.variables_ = fitter.dataset.variables
            self.diagnostics_ = self._fit(fitter)
        return self

    @abstractmethod
    def _roles(self) -> dict[str, Names | None]:
        """Return the column names of each role."""

    @abstractmethod
    def _fit(self, fitter: Fitter) -> dict[str, Any]:
        """Set the fitted state, and return the diagnostics."""

    @property
    def _outcome(self) -> Numbers:
        (codec,) = self.variables_[OUTCOME].codecs
        assert isinstance(codec, Numbers)
        return codec

    def _points(self, role: str, points: Any, what: str) -> tuple[Host, pd.DataFrame]:
        """Return a query's points encoded, and as the user gave them."""
        variable = self.variables_[role]
        encoded = encode_points(points, {role: variable}, what)[role]
        frame = variable.decode(encoded)
        for name, values in split_points(points, {role: variable}, what).items():
            if np.ndim(values) == 1:  # decoding would show 500 as 499.99999999999994
                given = pd.Series(values).infer_objects()
                frame[name] = (given.astype(float) if frame[name].dtype == float else given).array
        return encoded, frame


def _require_choice(option: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"{option} must be one of {choices}, not {value!r}.")


def _check_roles(given: Mapping[str, Any]) -> dict[str, list[str]]:
    roles = {}
    for role, names in given.items():
        names = [] if names is None else names
        roles[role] = list(names) if pd.api.types.is_list_like(names) else [names]
        if not roles[role] and role != "covariates":
            raise InputError(f"{role} must name at least one column.")
    for name, count in Counter(name for names in roles.values() for name in names).items():
        if count > 1:
            where = " and ".join(role for role in roles for other in roles[role] if other == name)
            raise InputError(f"Column {name!r} is named more than once, in {where}.")
    return roles


def _check_data(fitter: Fitter) -> None:
    dataset = fitter.dataset
    if dataset.table.rows < FEWEST_ROWS:
        raise InputError(
            f"The table has {dataset.table.rows} usable rows; {FEWEST_ROWS} are needed."
        )
    if len(dataset.variables[OUTCOME].labels) > 1:
        raise InputError("outcome must be a single column. Fit one model for each.")
    for role in (TREATMENT, OUTCOME):
        for codec in dataset.variables[role].codecs:
            if not len(codec.sources):
                raise InputError(
                    f"The {role} {codec.name!r} is constant, so there is no effect to estimate."
                )
    if dataset.is_clustered and len(set(dataset.sample.groups.tolist())) < 3:
        raise InputError("groups must mark at least three clusters.")
