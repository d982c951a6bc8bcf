"""Kernel ridge regression with scikit-learn's interface."""

from dataclasses import replace
from typing import Any, Self

import dask
import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import validate_data

from scalekc.arrays import Host, to_host
from scalekc.data.block import Block
from scalekc.data.columns import as_column
from scalekc.data.dataset import Schema
from scalekc.data.encoding import Numbers, Variable
from scalekc.data.parts import even_ranges
from scalekc.data.sources import is_instance
from scalekc.engines.engine import HOST
from scalekc.errors import InputError
from scalekc.estimators.base import OUTCOME, Estimator, diagnose
from scalekc.neural.objectives import OneStage
from scalekc.regression.growth import Rung, grow
from scalekc.regression.ridge import Fitter, Regression, role_target
from scalekc.resources import map_threads, thread_count
from scalekc.solvers.problem import Target

INPUTS = "X"
_PROBE_ROWS = 2000


class KernelRidge(MultiOutputMixin, RegressorMixin, Estimator):
    """Kernel ridge regression on any number of rows.

    The targets are centred, and their mean is added back to the predictions.

    Parameters
    ----------
    kernel, features, penalty, solver, engine, device, memory_limit, progress, random_state
        As for `DoseResponse`.

    Attributes
    ----------
    diagnostics_ : dict
        Every automatic choice and check.

    Examples
    --------
    >>> import numpy as np, scalekc as kc
    >>> X = np.linspace(0, 6, 200)[:, None]
    >>> kc.KernelRidge().fit(X, np.sin(X[:, 0])).predict([[np.pi / 2]]).round(2)
    array([1.])
    """

    def fit(self, X: Any, y: Any, weights: Any = None, *, checkpoint: Any = None) -> Self:
        """Fit the regression.

        Parameters
        ----------
        X : array of shape (rows, columns)
            Numbers, in memory or as a Zarr, Dask or CuPy array.
        y : array of shape (rows,) or (rows, outputs)
            The targets.
        weights : array of shape (rows,), optional
            Row weights. Only their ratios matter.
        checkpoint : path, optional
            As for `DoseResponse.fit`.

        Returns
        -------
        self
        """
        if _is_lazy(X) or _is_lazy(y):
            if len(X.shape) != 2:
                raise InputError(f"X must have two dimensions, not the shape {X.shape}.")
            self.__dict__.pop("feature_names_in_", None)
        else:
            X, y = self._validate(X, y, multi_output=True, y_numeric=True, ensure_min_samples=2)
        data = {INPUTS: X, "y": y, "weights": weights}
        schema = Schema(
            {INPUTS: [INPUTS], OUTCOME: ["y"]},
            [OUTCOME],
            weights=None if weights is None else "weights",
        )
        self.is_vector_ = len(y.shape) == 1
        with self._fitter(data, schema, checkpoint=checkpoint) as fitter:
            return self._fit_with(fitter)

    def _fit_with(self, fitter: Fitter) -> Self:
        variables = fitter.dataset.variables
        (codec,) = variables[INPUTS].codecs
        assert isinstance(codec, Numbers)
        headers = tuple(getattr(self, "feature_names_in_", ()))
        variables[INPUTS] = Variable((replace(codec, headers=headers),))
        self.n_features_in_, self.diagnostics_ = len(codec.labels), self._fit(self._lift(fitter))
        return self

    def _objective(self, sample: Block) -> OneStage:
        return OneStage(role_target(OUTCOME), [INPUTS], [])

    def _fit(self, fitter: Fitter) -> dict[str, Any]:
        self.regression_: Regression | None = None
        if not (self.variables_[INPUTS].width and self.variables_[OUTCOME].width):
            return {"rows": fitter.dataset.table.rows, "centers": 0}
        task = replace(
            self._task(self.variables_, [INPUTS], [[INPUTS]]), target=self._target(fitter)
        )
        (prior,) = fitter.tune(task)

        def climb(count: int) -> Rung[Regression]:
            fit = fitter.fit(task, prior, count)
            probe = fitter.dataset.sample.spaced(_PROBE_ROWS)
            predicted = to_host(fit.predict(fitter.engine.put_values(probe.values), fitter.engine))
            noise = np.mean(np.square(predicted - task.target(probe.values)), axis=0)
            # Predictions need not be resolved far below the noise, however many rows there are.
            share = max(fit.features.size / fitter.dataset.table.rows, 0.01)
            return Rung(fit, fit.features.size, predicted, 3 * np.sqrt(noise * share + 1e-6))

        self.regression_, growth = grow(fitter, task, climb)
        return diagnose(fitter, self.regression_, growth)

    def _target(self, fitter: Fitter) -> Target:
        return role_target(OUTCOME)

    def predict(self, X: Any) -> Host:
        """Predict the targets.

        Parameters
        ----------
        X : array of shape (rows, columns)
            The inputs.

        Returns
        -------
        ndarray of shape (rows,) or (rows, outputs)
        """
        self._require_fitted()
        width = self.variables_[OUTCOME].width
        outputs = width if self.regression_ is None else self.regression_.coefficients.shape[1]
        return self._decoded(self._predict_encoded(X, np.eye(outputs, width)))

    def _predict_encoded(self, X: Any, combination: Host) -> Host:
        """Predict linear combinations of the regression's outputs."""
        X = self._validate(as_column(INPUTS, X) if _is_lazy(X) else X, reset=False)
        fit = self.regression_
        coefficients = None if fit is None else fit.coefficients @ combination

        def predict_rows(bounds: tuple[int, int]) -> Host:
            values = {INPUTS: self.variables_[INPUTS].encode_query({INPUTS: X[slice(*bounds)]})}
            if fit is None:
                return np.zeros((len(values[INPUTS]), combination.shape[1]))
            return fit.features.matrix(values, HOST).times(coefficients)

        return np.concatenate(map_threads(predict_rows, even_ranges(len(X), thread_count())))

    def _decoded(self, encoded: Host) -> Host:
        """Return values of y in their own units and shape."""
        values = self.variables_[OUTCOME].decode(encoded).to_numpy(copy=True)
        return values[:, 0] if self.is_vector_ else values

    def _validate(self, *arrays: Any, **options: Any) -> Any:
        try:
            # The scan finds NaN in X, and counts its rows.
            return validate_data(self, *arrays, ensure_all_finite=False, **options)
        except ValueError as error:
            raise InputError(str(error)) from error


def _is_lazy(array: Any) -> bool:
    """Tell the arrays that scikit-learn's validation would load whole, or refuse."""
    kinds = ("zarr", "Array"), ("cupy", "ndarray")
    return dask.is_dask_collection(array) or any(is_instance(array, *kind) for kind in kinds)
