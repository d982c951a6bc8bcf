"""The value of a policy, from transitions that another one logged.

Q solves E[R + η Q(S′, π) − Q(S, A) | S, A] = 0, without the middle term where an episode ends. That
is an instrumental regression in which (S, A) is its own instrument.
"""

from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np

from scalekc.arrays import Array, namespace
from scalekc.data.block import Block, Values
from scalekc.data.dataset import Schema
from scalekc.data.encoding import Numbers
from scalekc.data.points import split_points
from scalekc.errors import InputError
from scalekc.estimators.base import OUTCOME
from scalekc.estimators.causal import CausalEstimator, Names, check_roles
from scalekc.estimators.points import Grids
from scalekc.estimators.policies import Policy
from scalekc.estimators.replicas import pooled
from scalekc.estimators.transitions import CHOICES, ENDS, States, Transitions, action_levels
from scalekc.estimators.two_stage import diagnose_stages, dosing_task, propensity
from scalekc.inference.effect import Effect
from scalekc.neural.objectives import TwoStages
from scalekc.regression.chain import Query
from scalekc.regression.chain_fitting import Step
from scalekc.regression.ridge import Fitter
from scalekc.regression.two_stage import dictionary
from scalekc.regression.two_stage.equation import (
    ACTION,
    NEXT_STATE,
    POLICY,
    STATE,
    TERMINAL,
    Bellman,
    Equation,
    UnderPolicy,
)
from scalekc.regression.two_stage.fitting import TwoStage
from scalekc.regression.two_stage.solving import Settings
from scalekc.regression.two_stage.structural import mean_shortfall
from scalekc.solvers.problem import Target

_ROUGH_FEATURES = 300
_FIRST_NOISE = 1e-3
_CHECKED_ROWS = 2000


@dataclass(eq=False, repr=False)
class PolicyValue(CausalEstimator):
    """The discounted return of a policy, without running it.

    It assumes that the state holds everything that matters to the future and to the logged
    choice of action. It checks that the logs hold the actions that the policy takes. The options
    and attributes are those of `DoseResponse`.

    Parameters
    ----------
    state, next_state : str or list of str
        The columns of the state before and after each step, in the same order.
    action : str or list of str
        The logged action: a label, or numbers.
    reward : str
        The reward of each step.
    terminal : str or None
        True where the step ends an episode. A time limit is an end only if time is in the state.
    policy : callable or str
        Maps a dictionary of arrays, under the names in ``state``, to an action for each row or, if
        actions are discrete, to a (rows, actions) matrix of chances in the actions' sorted order.
        It may draw at random. Or the column that holds those choices at the next state.
    discount : float, default 0.99
        The weight of the next step, from 0 to 1.
    """

    state: Names
    action: Names
    reward: str
    next_state: Names
    terminal: str | None
    policy: Policy
    discount: float = 0.99

    def _roles(self) -> dict[str, Names | None]:
        return {
            STATE: self.state,
            ACTION: self.action,
            OUTCOME: self.reward,
            NEXT_STATE: self.next_state,
        }

    def _steps(self) -> list[Step]:
        return [Step([ACTION], [STATE])]

    def _probe(self) -> Query:
        return [self.grids_.axis("action", [ACTION]).values]

    def _varying_roles(self) -> list[str]:
        return [ACTION]

    def _schema(self) -> Schema:
        roles = check_roles(self._roles())
        if len(roles[STATE]) != len(roles[NEXT_STATE]):
            raise InputError("state and next_state must name the same number of columns.")
        if not (isinstance(self.discount, Real) and 0 <= self.discount <= 1):
            raise InputError(f"discount must lie between 0 and 1, not {self.discount!r}.")
        if self.discount == 1 and self.terminal is None:
            raise InputError("With discount=1, episodes must end. Name the terminal column.")
        names = (roles[role] for role in (STATE, NEXT_STATE, ACTION, OUTCOME))
        derivation = Transitions(self.policy, *names, self.terminal)
        return Schema(
            roles | {POLICY: [CHOICES], TERMINAL: [ENDS]}, [OUTCOME], derivation=derivation
        )

    def _to_save(self) -> Self:
        saved = super()._to_save()
        saved.policy = self.policy if isinstance(self.policy, str) else None  # type: ignore[assignment]
        return saved

    @property
    def _outcome(self) -> Numbers:
        """The units of Q, which is not centred."""
        return Numbers(f"return of {self.reward}", np.zeros(1), np.array([self.unit_]), False)

    def _scale_rewards(self, rows: Block) -> tuple[float, Target]:
        """Return the steps that count, and the rewards in units that make Q about one."""
        going = self.discount * (1 - rows.weights @ rows.values[TERMINAL][:, 0])
        horizon, reward = 1 / max(1 - going, 1 / len(rows)), super()._outcome
        mean, scale = float(reward.mean[0]), float(reward.scale[0])
        self.unit_ = float(np.hypot(horizon * mean, horizon**0.5 * scale)) or 1.0
        return horizon, partial(_rewards, mean / self.unit_, scale / self.unit_)

    def _objective(self, sample: Block) -> TwoStages:
        bellman = Bellman(float(self.discount), action_levels(self.variables_, sample))
        inputs = self._varying([STATE, ACTION])
        return TwoStages(self._scale_rewards(sample)[1], inputs, [], inputs, bellman)

    def _fit(self, fitter: Fitter) -> dict[str, Any]:
        self.grids_, self.unresolved_ = Grids.of(fitter, [ACTION]), 0.0
        self.levels_ = action_levels(self.variables_, fitter.dataset.sample)
        pilot, bellman = fitter.pilot.block, Bellman(float(self.discount), self.levels_)
        horizon, target = self._scale_rewards(pilot)
        equation = Equation(target, _no_columns, bellman)
        task = self._task(self.variables_, [ACTION, STATE], [[STATE], [ACTION, STATE]])

        def solve(fitter: Fitter, *arguments: Any) -> TwoStage:
            count = fitter.independent_rows(replace(task, target=target), fitter.dataset.table.rows)
            settings = Settings(
                count, _FIRST_NOISE, "two_stage" if self.debias else "plug_in", self.penalty
            )
            return TwoStage(
                fitter, equation, dictionary.value_terms(fitter, task, *arguments), settings
            )

        # Q is never observed, so its kernel is learned from one backup of a rough solution.
        rough = solve(fitter.on_sample, None, _ROUGH_FEATURES)
        backup = replace(task, target=partial(_backup, rough))
        dosing = dosing_task(fitter, task, ACTION)
        prior, *others = fitter.tune(backup, *dosing)
        # Errors in Q add up over the steps, so it gets more features where the rows allow time.
        most = dictionary.MOST_FEATURES * np.clip(1e6 / fitter.dataset.table.rows, 1, 8) ** 0.25
        solved = solve(fitter, prior, dictionary.feature_count(fitter, task, most))
        structural = solved.structural(
            propensity(fitter, ACTION, dosing, others),
            prior.factors,
            None,
            1.0,
            is_cautious=bool(self.lifted_) or not task.family.is_plain,
        )
        # An action that the logs lack may come up at any step of an episode.
        rows = pilot.head(_CHECKED_ROWS)
        under_policy = UnderPolicy(NEXT_STATE, self.levels_)
        unseen = mean_shortfall(structural.reach.of_rows, under_policy, rows).share[0]
        self.chain_ = replace(structural, unseen=float(1 - (1 - min(unseen, 1)) ** horizon))
        found = self.chain_.over(fitter.dataset.sampled(), under_policy, is_sample=False)
        return (
            diagnose_stages(solved, task, prior)
            | self._in_units(self.chain_, *found).overlap_report()
            | {
                "unseen_actions": self.chain_.unseen,
                "first_stage_missed": solved.misfit(prior.factors, horizon),
            }
        )

    @pooled
    def value(self, initial_states: Any, *, level: float = 0.95) -> Effect:
        """Estimate the policy's mean discounted return from some states.

        Parameters
        ----------
        initial_states : table or array
            Rows with the columns of ``state`` and, if ``policy`` names a column, with the policy's
            choices there. They are taken as exact, and not as a sample.
        level : float, default 0.95
            The confidence level.

        Returns
        -------
        Effect
            With one point.
        """
        self._require_fitted()
        state = {STATE: self.variables_[STATE]}
        if isinstance(initial_states, np.ndarray | list | tuple):
            initial_states = split_points(initial_states, state, "initial_states")
        derivation = States(self.policy, state[STATE].names, self.variables_[ACTION])
        schema = Schema({STATE: derivation.state, POLICY: [CHOICES]}, derivation=derivation)
        dataset = self._table(initial_states, schema, state)
        if dataset.variables[POLICY].width != self.variables_[POLICY].width:
            raise InputError("The policy's choices must have the form that they had in the fit.")
        found = self.chain_.over(dataset, UnderPolicy(STATE, self.levels_), is_sample=False)
        return self._policy_effect(found, level)

    @pooled
    def q(self, states: Any, actions: Any, *, level: float = 0.95) -> Effect:
        """Estimate the return of taking an action in a state, and following the policy after it.

        Parameters
        ----------
        states, actions : table or array
            One row of each for every point.
        level : float, default 0.95
            The confidence level.

        Returns
        -------
        Effect
            With one point for each row.
        """
        self._require_fitted()
        own, taken = self._rows("states", [STATE], states), self._rows("actions", [ACTION], actions)
        if len(own.frame) != len(taken.frame):
            raise InputError(f"There are {len(own.frame)} states, but {len(taken.frame)} actions.")
        answer = self._in_units(self.chain_, *self.chain_.at_rows(own.values | taken.values))
        return answer.effect({"row": own.frame.join(taken.frame)}, self._outcome.name, level)


def _rewards(mean: float, scale: float, values: Values) -> Array:
    """Undo the centring of the rewards, of which a constant one has no column."""
    encoded = values[OUTCOME]
    return mean + scale * namespace(encoded).sum(encoded, axis=1, keepdims=True)


def _no_columns(values: Values) -> Array:
    return values[TERMINAL][:, :0]


def _backup(rough: TwoStage, values: Values) -> Array:
    """Return R + η Q(S′, π), standardised."""
    targets = rough.residuals(values) + rough.features(values) @ rough.coefficients[:, None]
    return (targets - targets.mean()) / (targets.std() + 1e-12)
