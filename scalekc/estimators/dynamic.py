"""Treatments over several periods, by the G-formula.

With γ_T the regression of the outcome on the whole history, each γ_t regresses γ_{t+1}, with the
planned treatments put in, on the history up to period t. The answer is the mean of γ_1.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from scalekc.data.block import Values
from scalekc.errors import InputError
from scalekc.estimators.base import OUTCOME
from scalekc.estimators.causal import CausalEstimator, Names
from scalekc.features.base import only
from scalekc.inference.effect import Effect
from scalekc.regression.chain import Query
from scalekc.regression.chain_fitting import Step

MAX_PERIODS = 12


@dataclass(eq=False, repr=False)
class DynamicResponse(CausalEstimator):
    """The mean outcome under a plan of doses, when later covariates respond to earlier doses.

    It assumes that each period's treatment is unconfounded given everything observed before it.
    The options and attributes are those of `DoseResponse`.

    Parameters
    ----------
    treatments : list
        For each period in order, the treatment's column or columns.
    outcome : str
        The final outcome's column.
    covariates : list
        For each period, the column or columns first observed just before its treatment. Later
        periods may have none.
    """

    treatments: Sequence[Names]
    outcome: str
    covariates: Sequence[Names | None]

    def _roles(self) -> dict[str, Names | None]:
        periods = [
            len(given) if isinstance(given, list | tuple) else 0
            for given in (self.treatments, self.covariates)
        ]
        if not 0 < periods[0] == periods[1] <= MAX_PERIODS:
            raise InputError(
                f"treatments and covariates must be lists with one entry for each of 1 to {MAX_PERIODS} "
                f"periods; they have {periods[0]} and {periods[1]}."
            )
        first = self._steps()[0]
        names = zip(
            [*first.treatments, *first.background],
            [*self.treatments, *self.covariates],
            strict=True,
        )
        return {OUTCOME: self.outcome} | dict(names)

    def _steps(self) -> list[Step]:
        return [
            Step(*([f"{role}[{t}]" for t in range(known)] for role in ("treatments", "covariates")))
            for known in range(len(self.treatments), 0, -1)
        ]

    def _estimand(self, plan: Values) -> Query:
        return [only(plan, step.treatments) for step in self._steps()]

    def _probe(self) -> Query:
        return self._estimand(self.grids_.axis("plan", self._set_roles()).values)

    def curve(self, plans: Any = None, *, level: float = 0.95) -> Effect:
        """Estimate the mean outcome under each plan.

        Parameters
        ----------
        plans : array of shape (k, periods) or table, optional
            One dose for each treatment column. By default, a coarse grid of central doses.
        level : float, default 0.95
            The confidence level.

        Returns
        -------
        Effect
        """
        return self._curve(self._estimand, [self._axis("plan", self._set_roles(), plans)], level)

    def contrast(self, plans: Any = None, baseline: Any = None, *, level: float = 0.95) -> Effect:
        """Estimate the change from a baseline plan. See `curve` and `DoseResponse.contrast`."""
        axes = [self._axis("plan", self._set_roles(), plans)]
        return self._contrast(self._estimand, axes, baseline, level)
