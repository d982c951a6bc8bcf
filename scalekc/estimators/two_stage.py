"""What the instrument and proxy estimators share: h solves E[Y − h(inputs) | sources] = 0."""

import warnings
from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from scalekc.arrays import Array, join_columns
from scalekc.data.block import Block, Values
from scalekc.errors import IdentificationWarning
from scalekc.estimators.base import OUTCOME, diagnose
from scalekc.estimators.causal import TREATMENT, CausalEstimator, Estimand
from scalekc.estimators.points import Grids
from scalekc.features.base import FeatureMap
from scalekc.kernels.formulas import Linear
from scalekc.neural.objectives import TwoStages
from scalekc.regression.chain import Query
from scalekc.regression.focus import Focus
from scalekc.regression.growth import Growth
from scalekc.regression.prior import Prior
from scalekc.regression.propensity import Propensity, treatment_task
from scalekc.regression.ridge import Fitter, Regression, Task, role_target
from scalekc.regression.two_stage import dictionary
from scalekc.regression.two_stage.equation import Equation
from scalekc.regression.two_stage.fitting import TwoStage
from scalekc.regression.two_stage.solving import Settings
from scalekc.regression.two_stage.strength import Strength
from scalekc.solvers.problem import Solution

_VANISHING_PENALTY = 1e-12
_INDEX_FEATURES = 200


@dataclass(kw_only=True, eq=False, repr=False)
class TwoStageEstimator(CausalEstimator):
    """Base class. Its one step holds the inputs of h."""

    @abstractmethod
    def _sides(self) -> tuple[str, str]:
        """Return the endogenous role, and the role that stands in for it."""

    def _probe(self) -> Query:
        return [self.grids_.axis("dose", [TREATMENT]).values]

    def _objective(self, sample: Block) -> TwoStages:
        (step,), (endogenous, excluded) = self._steps(), self._sides()
        exogenous = self._varying([role for role in step.roles if role != endogenous])
        return TwoStages(role_target(OUTCOME), [endogenous], exogenous, [excluded, *exogenous])

    def _weighting(self) -> str:
        return "two_stage" if self.debias else "plug_in"

    def _flaw(self, fitter: Fitter) -> str:
        """Return why the curve's shape is not identified, if it is not."""
        return ""

    def _dose_features(self, fitter: Fitter) -> FeatureMap | None:
        """Return the features on which to regress the background, if any query needs that."""
        return None

    def _fit(self, fitter: Fitter) -> dict[str, Any]:
        self.grids_, self.unresolved_ = Grids.of(fitter, [TREATMENT]), 0.0
        (step,), (endogenous, excluded) = self._steps(), self._sides()
        exogenous = [role for role in step.roles if role != endogenous]
        columns, sources = Focus.of(fitter, [endogenous]), [*exogenous, excluded]
        outcome = self._task(self.variables_, step.roles, step.summands)
        first = self._task(self.variables_, sources, [exogenous, [excluded], sources])
        # The outcome shows which bends of the instruments' effect matter.
        tasks = [outcome, replace(first, target=partial(_beside_outcome, columns))]
        dosing = dosing_task(fitter, outcome, TREATMENT)
        priors = fitter.tune(*tasks, *dosing)

        settings = Settings(
            fitter.independent_rows(tasks[1], fitter.dataset.table.rows),
            1 / priors[1].signal_to_noise,
            self._weighting(),
            self.penalty,
        )
        # Only a kernel that the user gave is taken on trust. A network may have missed a bend.
        is_open = bool(self.lifted_) or not outcome.family.is_plain
        kernels = [kernel for task in tasks for kernel in task.family.kernels.values()]
        if all(isinstance(kernel, Linear) for kernel in kernels):
            terms = dictionary.linear_terms(fitter, tasks)
            settings = replace(settings, penalty=self.penalty or _VANISHING_PENALTY)
        elif not (outcome.family.is_plain and first.family.is_plain):
            terms = dictionary.learned_terms(fitter, tasks, priors[:2], is_open)
            is_tuned = self.penalty is None and settings.weighting == "two_stage"
            settings = replace(settings, first_noise=priors[1].noise, models_confounding=is_tuned)
        else:
            terms = dictionary.given_terms(fitter, tasks, priors[:2])
        solved = TwoStage(fitter, Equation(outcome.target, columns.standardised), terms, settings)

        stages = solved.first_stage(), solved.first_stage(with_instruments=False)
        strength = Strength.of(*stages, settings.count, needs_all=endogenous == TREATMENT)
        shape_flaw = self._flaw(fitter)
        flaw = shape_flaw or self._weakness(strength) * strength.is_irrelevant
        if flaw or strength.is_weak:
            message = " ".join([shape_flaw, self._weakness(strength) * strength.is_weak]).strip()
            warnings.warn(message, IdentificationWarning, stacklevel=4)
        self.chain_ = solved.structural(
            propensity(fitter, TREATMENT, dosing, priors[2:]),
            priors[0].factors,
            self._dose_features(fitter),
            strength.inflation,
            is_cautious=is_open,
            flaw=flaw,
        )
        return (
            diagnose_stages(solved, outcome, priors[0])
            | self._answer(self.chain_, self._probe()).overlap_report()
            | {
                "first_stage_f": strength.statistic,
                "first_stage_missed": solved.underfit(stages[0], priors[1].factors),
                "weak": strength.is_weak,
                "shape_identified": not shape_flaw,
            }
        )

    def _weakness(self, strength: Strength) -> str:
        endogenous, excluded = (role.replace("_", " ") for role in self._sides())
        return (
            f"The {excluded} are weak: they predict the {endogenous} with a first-stage F of "
            f"{strength.statistic:.1f}. The estimate may lean towards the confounded one, and its "
            "intervals are widened."
        )

    def _among(self, received: Any = None) -> Estimand:
        self._require_fitted()
        if received is None:
            return Estimand(self.chain_, lambda point: [point])
        theirs = self._received([TREATMENT], received)
        return Estimand(self.chain_, lambda point: [point, theirs(point)])


def _beside_outcome(columns: Focus, values: Values) -> Array:
    return join_columns([columns.standardised(values), values[OUTCOME]])


def dosing_task(fitter: Fitter, task: Task, treatment: str) -> list[Task]:
    """Return the regression of the treatment on a task's other roles, if it has any."""
    background = [role for role in task.family.kernels if role != treatment]
    return [treatment_task(Focus.of(fitter, [treatment]), background)] if background else []


def propensity(
    fitter: Fitter, treatment: str, tasks: list[Task], priors: list[Prior]
) -> Propensity:
    """Fit that regression, by which overlap is judged."""
    focus = Focus.of(fitter, [treatment])
    if not tasks:
        return Propensity.constant(focus)
    return Propensity.fit(fitter, focus, tasks[0], priors[0], _INDEX_FEATURES)


def diagnose_stages(solved: TwoStage, task: Task, prior: Prior) -> dict[str, Any]:
    """Record the automatic choices of a two-stage regression."""
    solution = Solution(solved.coefficients[:, None], "direct")
    fit = Regression(solved.features, solution, solved.stages.penalty, 0.0, prior)
    growth = Growth([solved.features.size], "rows" if task.features.count is None else "choice")
    return diagnose(solved.fitter, fit, growth)
