"""The back-door adjustment: a debiased outcome regression, averaged over the background."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from scalekc.arrays import Host
from scalekc.regression.correction import Corrected
from scalekc.regression.doses import default_doses
from scalekc.regression.growth import Growth, Rung, grow
from scalekc.regression.influence import Estimate
from scalekc.regression.leftover import leftover_confounding
from scalekc.regression.overlap import Overlap
from scalekc.regression.propensity import TREATMENT, Propensity, treatment_task
from scalekc.regression.ridge import Fitter, Regression, Task

_UNDERSMOOTHING = 4.0


@dataclass(frozen=True)
class Adjustment:
    """Everything needed to answer a back-door query, in encoded units.

    Attributes
    ----------
    grid
        The default doses.
    """

    corrected: Corrected
    overlap: Overlap
    growth: Growth
    grid: Host

    @classmethod
    def fit(
        cls, fitter: Fitter, task: Task, background: Sequence[str], debias: bool
    ) -> tuple[Self, Regression]:
        """Tune, and then refit with more features until the curve settles."""
        varying = [role for role in background if role in task.family.kernels]
        dosing = [treatment_task(fitter, varying)] if varying else []
        prior, *dosing_priors = fitter.tune(task, *dosing)
        variable = fitter.dataset.variables[TREATMENT]
        grid = default_doses(variable, fitter.dataset.sample)

        # The correction removes the solver's error to first order, as it does any other.
        tolerance = 0.5 if debias else 0.01

        def climb(count: int) -> Rung[tuple[Corrected, Regression]]:
            first = fitter.fit(task, prior, count, _UNDERSMOOTHING, tolerance=tolerance)
            propensity = Propensity(None, np.ones(variable.width))
            if dosing:
                propensity = Propensity.fit(fitter, dosing[0], dosing_priors[0], min(count, 2000))
            fit = Corrected.fit(fitter, first, task, propensity, varying, debias)
            curve = average(fit, fit.features({TREATMENT: grid}), fit.background)
            errors = np.linalg.norm(curve.influence, axis=0)
            return Rung((fit, first), first.features.size, curve.value, errors, curve.influence)

        (corrected, first), growth = grow(fitter, task, climb)
        if dosing and debias:
            leftover = leftover_confounding(fitter, first, task, corrected.propensity, dosing[0])
            growth = replace(growth, unresolved=max(growth.unresolved, leftover))
        return cls(corrected, Overlap.measure(fitter, corrected.propensity), growth, grid), first


def average(fit: Corrected, treatment: Host, background: Estimate) -> Estimate:
    """Return ⟨γ, φ(a) ⊗ μ⟩ for each row φ(a) of ``treatment``, with both sources of error."""
    features, gamma = fit.features, fit.coefficients
    queries = features.join(treatment, background.value)
    through_gamma = gamma.influence[:, 0] @ queries.T
    through_mean = background.influence @ features.fold(gamma.value[0], treatment).T
    return Estimate(queries @ gamma.value[0], through_gamma + through_mean)


def effective_rows(fit: Corrected, treatment: Host, background: Estimate) -> Host:
    """Return Kish's effective sample size of the weights that each query puts on the rows."""
    queries = fit.features.join(treatment, background.value)[:, -len(fit.weight_norm) :]
    squares = np.einsum("ij,ij->i", queries @ fit.weight_norm, queries)
    return np.square(np.clip(queries @ fit.weight_sum, 0, 1)) / np.maximum(squares, 1e-12)
