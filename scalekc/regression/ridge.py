"""Kernel ridge regression over a table, with everything that was left unsaid learned."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from operator import call, itemgetter
from typing import Any

import numpy as np

from scalekc.arrays import Array, Host, main_directions, to_host
from scalekc.data.block import Block, Values
from scalekc.data.dataset import Dataset
from scalekc.data.table import Table
from scalekc.engines.engine import Engine
from scalekc.features.base import FeatureMap, Term, only
from scalekc.features.fourier import RandomFourier
from scalekc.features.nystrom import Nystrom, NystromTerm
from scalekc.kernels.factor import Component, Factor
from scalekc.regression.influence import Buckets
from scalekc.regression.pilot import Pilot
from scalekc.regression.prior import Prior
from scalekc.regression.search import Family, Search, search_rows
from scalekc.resources import map_threads
from scalekc.solvers.cg import ConjugateGradient, inner_rows
from scalekc.solvers.choice import solve
from scalekc.solvers.problem import Problem, Solution, Target
from scalekc.solvers.sampling import ImportanceSample, Leverage

SMALL_TABLE = 2000

_DAMPING = 0.01
_MOST_TUNED_OUTPUTS = 16


@dataclass(frozen=True)
class Regression:
    """A fitted function of encoded rows."""

    features: FeatureMap
    solution: Solution
    penalty: float
    damping: float
    prior: Prior

    @property
    def coefficients(self) -> Host:
        """One column for each output."""
        return self.solution.coefficients

    def predict(self, values: Values, engine: Engine, dtype: str = "float64") -> Array:
        """Evaluate rows that are on the engine's device."""
        return self.features.matrix(values, engine, dtype).times(engine.put(self.coefficients))


@dataclass(frozen=True, eq=False)
class Task:
    """One regression to be fitted. ``None`` asks for a value to be learned.

    Attributes
    ----------
    centres
        The user's own centres, encoded.
    """

    family: Family
    target: Target
    features: Nystrom | RandomFourier = field(default_factory=Nystrom)
    centres: Values | None = None
    penalty: float | None = None

    @property
    def is_learned(self) -> bool:
        """Whether the kernel or the penalty is left to learn."""
        return self.penalty is None or not self.family.is_fixed


def role_target(role: str) -> Target:
    """Return the target that is the encoded columns of one role."""
    return itemgetter(role)


class Fitter:
    """Fits regressions to one data set, sharing its samples among them."""

    def __init__(self, dataset: Dataset, engine: Engine, solver: str | ConjugateGradient) -> None:
        self.dataset, self.engine, self.solver = dataset, engine, solver
        self.session, self.buckets = dataset.table.session, Buckets.of(dataset)
        self._sample: ImportanceSample | None = None
        self._emphasis: tuple[Factor, ...] = ()
        self._targets: dict[Task, Host] = {}
        self._information: dict[Task, float] = {}
        self._inputs: dict[str, None] = {}

    @cached_property
    def pilot(self) -> Pilot:
        """The shuffled uniform sample."""
        return Pilot.of(self.dataset)

    def together(self, *jobs: Callable[[], Any], is_one_step: bool = False) -> list[Any]:
        """Run independent jobs side by side, so that one's serial steps do not idle the cores."""
        # On a small table the threads would only queue for the interpreter. Side by side, jobs also
        # round differently from run to run, and a checkpoint would not be recognised.
        is_serial = self.dataset.table.rows < SMALL_TABLE or (
            self.session.checkpoint and not is_one_step
        )
        return [job() for job in jobs] if is_serial else map_threads(call, jobs)

    def tune(self, *tasks: Task, most_rows: int | None = None) -> list[Prior]:
        """Learn each task's kernel, in parallel."""
        rows = min(search_rows(self.dataset.table.rows, self.session.memory), len(self.pilot.block))
        rows = min(rows, most_rows or rows)
        jobs = [partial(self._prior, task, rows, most_rows is not None) for task in tasks]

        def learn() -> list[Prior]:
            with self.session.progress.step("learning kernels", None):
                return self.together(*jobs, is_one_step=True)

        # Measured here and not in the threads, which a resumed fit skips and which round otherwise.
        learned = [
            (t.family, t.is_learned and (self._pilot_targets(t), self.information(t)))
            for t in tasks
        ]
        priors = self.session.step("learning kernels", [self.pilot, rows, learned], learn)
        self._emphasis += tuple(factor for prior in priors for factor in prior.factors)
        self._inputs |= {role: None for task in tasks for role in task.family.kernels}
        return priors

    def _prior(self, task: Task, rows: int, is_brief: bool) -> Prior:
        family, dataset = task.family, self.dataset
        if not task.is_learned:
            return Prior((Component(sum(family.fixed.values(), ())),))
        pilot, targets = self.pilot, self._pilot_targets(task)
        if is_brief:
            pilot, targets = replace(pilot, block=pilot.block.head(2 * rows)), targets[: 2 * rows]
        search = Search(
            pilot, dataset.variables, family, targets, self.information(task), self.engine
        )
        return search.run(rows)

    def _pilot_targets(self, task: Task) -> Host:
        """Return a task's targets on the pilot rows, or their main components if they are many."""
        if task not in self._targets:
            targets = task.target(self.pilot.block.values)
            if targets.shape[1] > _MOST_TUNED_OUTPUTS:
                targets = targets @ main_directions(targets, _MOST_TUNED_OUTPUTS)[1]
            self._targets[task] = targets
        return self._targets[task]

    def information(self, task: Task) -> float:
        """Return the independent rows that each pilot row is worth to a task."""
        if task not in self._information:
            targets = partial(self._pilot_targets, task)
            self._information[task] = self.pilot.information(task.family.kernels, targets)
        return self._information[task]

    def independent_rows(self, task: Task, rows: int) -> float:
        """Return what some rows of the table are worth, after weights, clusters and copies."""
        return self.information(task) * self.pilot.merged_share * rows

    def sample(self, features: int = 1) -> ImportanceSample:
        """Return a sample large enough to precondition this many features."""
        size = partial(
            inner_rows,
            self.dataset.table.rows,
            columns=self.dataset.width,
            memory=self.session.memory,
        )
        if self._sample is None or self._sample.size < size(features):
            leverage = Leverage.fit(self.dataset, self._emphasis, list(self._inputs))
            # Wide tables ask for a little more at each step, and each draw costs a pass.
            rows = max(size(2000), size(features) * (1 if self._sample is None else 2))
            self._sample = ImportanceSample.draw(self.dataset, leverage, rows)
        return self._sample

    def sample_table(self, features: int) -> Table | None:
        """Return the weighted rows held in memory for this many features, unless that is all."""
        if self.dataset.is_in_sample:
            return None
        size = inner_rows(
            self.dataset.table.rows, features, self.dataset.width, self.session.memory
        )
        return Table.of(
            self.sample(features).cut(max(size, len(self.dataset.sample))), self.session
        )

    @cached_property
    def on_sample(self) -> "Fitter":
        """A fitter whose whole table is the uniform sample, with the same buckets."""
        if self.dataset.is_in_sample:
            return self
        fitter = Fitter(self.dataset.sampled(), self.engine, self.solver)
        fitter.pilot, fitter.buckets = self.pilot, self.buckets
        fitter._emphasis, fitter._inputs = self._emphasis, self._inputs
        fitter.sample()  # now, or it would depend on which of several jobs asked first
        return fitter

    def spread_rows(self, count: int) -> Values:
        """Return some pilot rows and, from a larger table, as many of its unusual rows."""
        if self.dataset.is_in_sample:
            return self.pilot.block[:count].values
        return Block.concatenate(
            [self.pilot.block[: count // 2], self.sample().cut(count // 2)]
        ).values

    def precision(self, fit: Regression, target: Target, share: float) -> str:
        """Return the type of tiles whose rounding stays below a share of the residuals' size."""
        if self.dataset.is_in_sample:
            return "float64"
        block = self.engine.place(self.pilot.block.head(1000))
        single, double = (fit.predict(block.values, self.engine, t) for t in ("float32", "float64"))
        rounding, noise = (
            np.linalg.norm(to_host(v - double)) for v in (single, target(block.values))
        )
        return "float32" if rounding < share * noise else "float64"

    def fit(
        self,
        task: Task,
        prior: Prior,
        count: int,
        undersmoothing: float = 1.0,
        table: Table | None = None,
        tolerance: float = ConjugateGradient.tolerance,
    ) -> Regression:
        """Solve with about ``count`` features, on the whole table or on a sample of it."""
        # Falkon takes neither a sample's weights nor a sum of kernels.
        suits_falkon = table is None and task.family.is_plain
        solver = "auto" if self.solver == "falkon" and not suits_falkon else self.solver
        table = table or self.dataset.table
        penalty, damping = task.penalty, 0.0
        if penalty is None:
            penalty = 1 / (
                prior.signal_to_noise * self.independent_rows(task, table.rows) * undersmoothing
            )
            damping = _DAMPING * penalty
        if task.centres is not None:
            terms: tuple[Term, ...] = (NystromTerm.at(prior.components[0], task.centres),)
        else:
            rows = only(self.pilot.block.values, task.family.kernels)
            negligible = min(0.1 * penalty, 1e-6)
            terms = task.features.terms(
                prior.components + prior.fine, rows, count, negligible, self.session.seed
            )
        features = FeatureMap(terms + prior.linear)
        sample = partial(self.sample, features.size)
        problem = Problem(features, task.target, penalty, self.engine, damping=damping)
        solution = solve(problem, table, self.dataset.width, sample, solver, tolerance)
        return Regression(features, solution, penalty, damping, prior)
