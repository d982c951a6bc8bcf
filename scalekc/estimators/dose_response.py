"""The dose-response curve, E[Y^(a)], when every confounder is observed."""

from typing import Any

import numpy as np
import pandas as pd

from scalekc.arrays import Host
from scalekc.errors import InputError
from scalekc.estimators.base import OUTCOME, diagnose
from scalekc.estimators.causal import CausalEstimator, Names
from scalekc.inference.answer import Answer, Support, describe_point
from scalekc.inference.effect import Effect
from scalekc.inference.summary import summarise
from scalekc.regression.adjustment import Adjustment, average, effective_rows
from scalekc.regression.propensity import TREATMENT
from scalekc.regression.ridge import Fitter

COVARIATES = "covariates"
_STEP = 1e-4


class DoseResponse(CausalEstimator):
    """The mean outcome had everyone received a given dose.

    It assumes that the covariates hold every confounder, and that each dose could have occurred
    with each value of the covariates. It checks the second assumption; nothing can check the first.

    Parameters
    ----------
    treatment : str or list of str
        The treatment's columns: numbers, labels or both. A name may denote a 2-D array.
    outcome : str
        The outcome's column: numbers or booleans.
    covariates : str, list of str or None
        The confounders' columns. With none, the curve is the plain regression on the treatment.
    kernel : Gaussian, Matern, Linear or mapping from role to those, optional
        By default a sum of Gaussian kernels is learned. With given lengthscales or centres, or a
        linear kernel, the model is one product of a kernel for each role.
    features : Nystrom or RandomFourier, optional
        By default Nyström features, which grow in number until the curve settles.
    penalty : float, optional
        The weight of the squared kernel norm beside the mean squared error. Learned by default.
    debias : bool, default True
        Whether to apply the doubly robust correction. Without it the estimate is the published
        plug-in formula, whose intervals ignore its bias.
    solver : {"auto", "direct", "cg", "falkon"} or ConjugateGradient
        How the ridge problems are solved.
    engine : {"auto", "tiles", "keops"}
        How kernel products are evaluated.
    device : {"cpu", "cuda"}
        Where they are evaluated.
    memory_limit : int or str, optional
        The most memory for one process, such as ``"8GB"``. It bounds the number of features. By
        default, 60% of what the machine, the cgroup and the SLURM allocation allow.
    progress : bool, optional
        Whether to report progress on standard error. By default, a long fit does on a terminal.
    random_state : int, default 0
        The seed of every sample.

    Attributes
    ----------
    diagnostics_ : dict
        Every automatic choice and check.

    Examples
    --------
    >>> import scalekc as kc
    >>> from scalekc.simulate import DESIGNS
    >>> data = DESIGNS["nonlinear"].sample(1000)
    >>> model = kc.DoseResponse(treatment="a", outcome="y", covariates="x").fit(data)
    >>> model.curve([-1, 0, 1]).supported
    array([ True,  True,  True])
    """

    def __init__(
        self,
        treatment: Names,
        outcome: str,
        covariates: Names | None,
        *,
        kernel: Any = None,
        features: Any = None,
        penalty: float | None = None,
        debias: bool = True,
        solver: Any = "auto",
        engine: str = "auto",
        device: str = "cpu",
        memory_limit: int | str | None = None,
        progress: bool | None = None,
        random_state: int = 0,
    ) -> None:
        self.treatment = treatment
        self.outcome = outcome
        self.covariates = covariates
        self.kernel = kernel
        self.features = features
        self.penalty = penalty
        self.debias = debias
        self.solver = solver
        self.engine = engine
        self.device = device
        self.memory_limit = memory_limit
        self.progress = progress
        self.random_state = random_state

    def _roles(self) -> dict[str, Names | None]:
        return {TREATMENT: self.treatment, OUTCOME: self.outcome, COVARIATES: self.covariates}

    def _fit(self, fitter: Fitter) -> dict[str, Any]:
        summands = [[COVARIATES], [TREATMENT], [TREATMENT, COVARIATES]]
        task = self._task(self.variables_, [TREATMENT, COVARIATES], summands)
        self.adjustment_, first = Adjustment.fit(fitter, task, [COVARIATES], self.debias)
        answer = self._answer(*self._at(self.adjustment_.grid))
        return diagnose(fitter, first, self.adjustment_.growth) | answer.overlap_report()

    def curve(self, doses: Any = None, *, level: float = 0.95) -> Effect:
        """Estimate the mean outcome at each dose.

        Parameters
        ----------
        doses : array or table, optional
            Values or labels of the treatment, as (k, columns) if it has several. By default, its
            levels or an even grid between its 5% and 95% quantiles.
        level : float, default 0.95
            The confidence level.

        Returns
        -------
        Effect
        """
        encoded, frame = self._doses(doses)
        answer = self._answer(*self._at(encoded)).shifted(self._outcome.mean)
        return self._effect(answer, frame, f"mean {self._outcome.name}", level)

    def slope(self, doses: Any = None, *, along: str | None = None, level: float = 0.95) -> Effect:
        """Estimate the curve's derivative, per unit of the treatment (per second, for dates).

        Parameters
        ----------
        doses, level
            As for `curve`.
        along : str, optional
            The column to differentiate in, if the treatment has several numeric ones.

        Returns
        -------
        Effect
        """
        encoded, frame = self._doses(doses)
        step, width, name = self._step(along)
        (above, _), (below, _) = self._at(encoded + step), self._at(encoded - step)
        answer = self._answer((above - below) / width, self._at(encoded)[1], width / (2 * _STEP))
        return self._effect(answer, frame, f"change in mean {self._outcome.name} per {name}", level)

    def contrast(self, doses: Any = None, baseline: Any = None, *, level: float = 0.95) -> Effect:
        """Estimate the difference in mean outcome between each dose and a baseline.

        Parameters
        ----------
        doses, level
            As for `curve`.
        baseline : one dose, or one for each of ``doses``, optional
            By default, the first of the default doses.

        Returns
        -------
        Effect
        """
        encoded, frame = self._doses(doses)
        reference, name = self._baseline(baseline, len(encoded))
        (features, support), (base, base_support) = self._at(encoded), self._at(reference)
        answer = self._answer(features - base, support.weakest(base_support))
        return self._effect(
            answer, frame, f"change in mean {self._outcome.name} from {name}", level
        )

    def summary(self) -> str:
        """Describe the fit in a few lines.

        Returns
        -------
        str
            The rows used, the columns that mattered, the centres, convergence and overlap.
        """
        self._require_fitted()
        return summarise(self.variables_, self.diagnostics_)

    def _at(self, doses: Host) -> tuple[Host, Support]:
        """Return the treatment's factor of the features, and how well the data support it."""
        fit = self.adjustment_.corrected
        features = fit.features({TREATMENT: doses})
        uncovered = self.adjustment_.overlap.uncovered(doses)
        return features, Support(effective_rows(fit, features, fit.background), uncovered)

    def _answer(self, treatment: Host, support: Support, unit: float = 1.0) -> Answer:
        """Return θ = ⟨γ, φ ⊗ μ⟩ for each treatment factor φ, in the outcome's units."""
        fit, scale = self.adjustment_.corrected, float(self._outcome.scale[0])
        theta = average(fit, treatment, fit.background)
        unresolved = self.adjustment_.growth.unresolved
        return Answer(
            theta.value * scale,
            theta.influence * scale,
            fit.buckets,
            support,
            scale / unit,
            unresolved,
        )

    def _doses(self, doses: Any) -> tuple[Host, pd.DataFrame]:
        self._require_fitted()
        if doses is None:
            return self.adjustment_.grid, self.variables_[TREATMENT].decode(self.adjustment_.grid)
        return self._points(TREATMENT, doses, "doses")

    def _baseline(self, baseline: Any, count: int) -> tuple[Host, str]:
        encoded, frame = self._doses(baseline)
        if baseline is None or len(encoded) == 1:
            return encoded[:1], describe_point(frame.iloc[0])
        if len(encoded) != count:
            raise InputError(f"baseline must be one dose, or one for each of the {count} doses.")
        return encoded, "the baseline"

    def _step(self, along: str | None) -> tuple[Host, float, str]:
        """Return a small encoded step in one column, twice its raw length, and the column."""
        variable = self.variables_[TREATMENT]
        numeric = {
            variable.labels[variable.sources[at]]: at
            for at in np.flatnonzero(~variable.is_indicator)
        }
        if not numeric:
            raise InputError("A discrete treatment has no slope. Use contrast.")
        if along is None and len(numeric) == 1:
            (along,) = numeric
        if along is None or along not in numeric:
            raise InputError(
                f"Pass along= one of the treatment's numeric columns, {list(numeric)}."
            )
        step = _STEP * (np.arange(variable.width) == numeric[along])
        return step, 2 * _STEP * variable.units[numeric[along]], along

    def _effect(self, answer: Answer, doses: pd.DataFrame, label: str, level: float) -> Effect:
        overlap, observed = self.adjustment_.overlap, None
        if doses.shape[1] == 1:
            observed = pd.Series(
                overlap.weights, self.variables_[TREATMENT].decode(overlap.doses).iloc[:, 0]
            )
        return answer.effect({"dose": doses}, label, level, observed)
