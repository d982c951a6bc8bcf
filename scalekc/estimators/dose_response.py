"""The dose-response curve, when every confounder is observed.

θ(a) = E[γ(a, X)], where γ(a, x) = E[Y | a, x].
"""

from dataclasses import dataclass
from typing import Any

from scalekc.data.block import Values
from scalekc.estimators.base import OUTCOME
from scalekc.estimators.causal import COVARIATES, TREATMENT, CausalEstimator, Names
from scalekc.inference.effect import Effect
from scalekc.regression.chain import Query
from scalekc.regression.chain_fitting import Step


def _estimand(point: Values) -> Query:
    return [point]


@dataclass(eq=False, repr=False)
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

    treatment: Names
    outcome: str
    covariates: Names | None

    def _roles(self) -> dict[str, Names | None]:
        return {TREATMENT: self.treatment, OUTCOME: self.outcome, COVARIATES: self.covariates}

    def _steps(self) -> list[Step]:
        return [Step([TREATMENT], [COVARIATES])]

    def _probe(self) -> Query:
        return _estimand(self.grids_.axis("dose", [TREATMENT]).values)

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
        return self._curve(_estimand, [self._axis("dose", TREATMENT, doses)], level)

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
        return self._slope(_estimand, [self._axis("dose", TREATMENT, doses)], along, level)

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
        return self._contrast(_estimand, [self._axis("dose", TREATMENT, doses)], baseline, level)
