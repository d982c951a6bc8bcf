"""Tune a chain of regressions, and refit it with more features until its answers settle."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from scalekc.regression.chain import Chain, Query
from scalekc.regression.correction import Corrected
from scalekc.regression.focus import Focus
from scalekc.regression.growth import Growth, Rung, grow
from scalekc.regression.handover import Handover
from scalekc.regression.leftover import leftover_confounding
from scalekc.regression.prior import Prior
from scalekc.regression.propensity import Propensity, treatment_task
from scalekc.regression.ridge import Fitter, Regression, Task

_UNDERSMOOTHING = 4.0
_MOST_INDEX_FEATURES = 2000
# The correction removes the solver's error to first order, as it does any other.
_CORRECTED_TOLERANCE, _PLAIN_TOLERANCE = 0.5, 0.01


@dataclass(frozen=True)
class Step:
    """The roles of one regression in a chain.

    Attributes
    ----------
    treatments
        Set by a query, and confounded with the background.
    background
        Averaged out, or regressed on the next step's roles.
    given
        Set by a query, which then concerns only the rows with those values.
    averages_treatments
        Whether a query may average over the observed treatments in place of setting them.
    """

    treatments: Sequence[str]
    background: Sequence[str] = ()
    given: Sequence[str] = ()
    averages_treatments: bool = False

    @property
    def roles(self) -> list[str]:
        """All the inputs."""
        return [*self.treatments, *self.given, *self.background]

    @property
    def summands(self) -> list[list[str]]:
        """The roles of each kernel in the sum: the background, the focus, and their interaction."""
        return [[*self.given, *self.background], [*self.treatments, *self.given], self.roles]


class _Link:
    """Fits one step, with the kernels that it learned the first time."""

    def __init__(self, fitter: Fitter, step: Step, task: Task, debias: bool) -> None:
        self.fitter, self.step, self.task, self.debias = fitter, step, task, debias
        varying = task.family.kernels
        self.background = [role for role in step.background if role in varying]
        self.focus = Focus.of(fitter, [*step.treatments, *step.given])
        inputs = [*step.given, *self.background]
        self.dosing = (
            [treatment_task(Focus.of(fitter, step.treatments), inputs)] if self.background else []
        )
        self.priors: list[Prior] = []

    def fit(self, count: int, earlier: Corrected | None) -> tuple[Corrected, Handover | None]:
        fitter, handover = self.fitter, None
        if earlier is not None:
            handover, target = Handover.fit(fitter, earlier, is_exact=not self.debias)
            self.task = replace(self.task, target=target)
        self.priors = self.priors or fitter.tune(self.task, *self.dosing)
        tolerance = _CORRECTED_TOLERANCE if self.debias else _PLAIN_TOLERANCE
        self.first = fitter.fit(
            self.task, self.priors[0], count, _UNDERSMOOTHING, tolerance=tolerance
        )
        propensity = Propensity(self.focus, None, np.ones(len(self.focus.is_level)))
        if self.dosing:
            size = min(count, _MOST_INDEX_FEATURES)
            propensity = Propensity.fit(fitter, self.focus, self.dosing[0], self.priors[1], size)
        self.corrected = Corrected.fit(
            fitter,
            self.first,
            self.task,
            propensity,
            self.background,
            self.debias,
            self.step.averages_treatments,
            earlier,
        )
        return self.corrected, handover

    def leftover(self) -> float:
        if not (self.dosing and self.debias):
            return 0.0
        return leftover_confounding(
            self.fitter, self.first, self.task, self.corrected.propensity, self.dosing[0]
        )


def fit_chain(
    fitter: Fitter, steps: Sequence[Step], tasks: Sequence[Task], probe: Query, debias: bool
) -> tuple[Chain, Growth, Regression]:
    """Return the chain, how it grew, and the outcome's regression before its correction."""
    links = [_Link(fitter, step, task, debias) for step, task in zip(steps, tasks, strict=True)]

    def climb(count: int) -> Rung[Chain]:
        fits: list[Corrected] = []
        handovers: list[Handover] = []
        for link in links:
            fit, handover = link.fit(count, fits[-1] if fits else None)
            fits.append(fit)
            handovers += [handover] if handover else []
        chain = Chain(tuple(fits), tuple(handovers))
        answers, size = chain.estimate(probe), max(link.first.features.size for link in links)
        return Rung(
            chain, size, answers.value, np.linalg.norm(answers.influence, axis=0), answers.influence
        )

    chain, growth = grow(fitter, tasks[0], climb)
    unresolved = max(growth.unresolved, *(link.leftover() for link in links))
    return chain, replace(growth, unresolved=unresolved), links[0].first
