"""Tune a chain of regressions, and refit it with more features until its answers settle."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from scalekc.regression.chain import Chain, Query
from scalekc.regression.correction import Corrected, Options
from scalekc.regression.focus import Focus
from scalekc.regression.growth import Rung, grow
from scalekc.regression.handover import Handover
from scalekc.regression.leftover import leftover_confounding
from scalekc.regression.overlap import Overlap
from scalekc.regression.prior import Prior, for_indicators
from scalekc.regression.propensity import Propensity, treatment_task
from scalekc.regression.ridge import Fitter, Regression, Task
from scalekc.solvers.problem import Target

_UNDERSMOOTHING = 4.0
_MOST_INDEX_FEATURES = 2000
_MOST_OWN_KERNELS = 3
_ROWS_WORTH_TUNING, _INDICATOR_ROWS = 5000, 1500
_INDICATOR_FEATURES, _INDICATOR_BUCKETS, _INDICATOR_SCALE = 200, 96, 0.7
# Indicators are hard to fit, so their correction is given more room.
_INDICATOR_DISTRUST = 20.0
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
        """The roles of each kernel in the sum, from the background's to the full interaction.

        A treatment's own effect gets a kernel, or a weak one would be lost among other columns.
        """
        alone = [[role] for role in self.treatments[-_MOST_OWN_KERNELS:]]
        return [
            [*self.given, *self.background],
            *alone,
            [*self.treatments, *self.given],
            self.roles,
        ]


class _Link:
    """Fits one step, with the kernels that it learned the first time."""

    def __init__(
        self, fitter: Fitter, step: Step, task: Task, debias: bool, undersmooths: bool = True
    ) -> None:
        self.fitter, self.step, self.task, self.debias = fitter, step, task, debias
        self.background = [role for role in step.background if role in task.family.kernels]
        self.focus = Focus.of(fitter, [*step.treatments, *step.given])
        dosing = treatment_task(Focus.of(fitter, step.treatments), [*step.given, *self.background])
        self.dosing = [dosing] if self.background else []
        self.priors: list[Prior] = []
        self.options = Options(fitter.buckets, debias, step.averages_treatments, undersmooths)

    def extend(self, chain: Chain, count: int, propensity: Propensity | None = None) -> Chain:
        """Fit with about ``count`` features, to the outcome or else to the chain's last link."""
        fitter, handovers = self.fitter, chain.handovers
        earlier = chain.links[-1] if chain.links else None
        if earlier is not None:
            handover, target = Handover.fit(fitter, earlier, is_exact=not self.debias)
            self.task, handovers = replace(self.task, target=target), (*handovers, handover)
        self.priors = self.priors or fitter.tune(self.task, *self.dosing)
        # With nothing to average out, the correction's own features can do the whole regression.
        sample = (
            fitter.sample_table(count) if earlier and self.debias and not self.background else None
        )
        tolerance = _CORRECTED_TOLERANCE if self.debias else _PLAIN_TOLERANCE
        undersmoothing = _UNDERSMOOTHING if self.options.undersmooths else 1.0
        fitter.sample(count + fitter.dataset.width)  # both jobs draw on it
        self.first, self.propensity = fitter.together(
            partial(
                fitter.fit, self.task, self.priors[0], count, undersmoothing, sample, tolerance
            ),
            lambda: propensity or self._propensity(min(count, _MOST_INDEX_FEATURES)),
        )
        corrected = Corrected.fit(
            fitter, self.first, self.task, self.propensity, self.background, self.options, earlier
        )
        return Chain((*chain.links, corrected), handovers, chain.overlaps)

    def _propensity(self, count: int) -> Propensity:
        if not self.dosing:
            return Propensity.constant(self.focus)
        return Propensity.fit(self.fitter, self.focus, self.dosing[0], self.priors[1], count)

    def leftover(self) -> float:
        if not (self.dosing and self.debias):
            return 0.0
        return leftover_confounding(
            self.fitter, self.first, self.task, self.propensity, self.dosing[0]
        )


class ChainFitter:
    """Fits a chain, and then any others that share its links or its kernels.

    Attributes
    ----------
    chain, growth
        The result, and how its features grew.
    first
        The outcome's regression, before its correction.
    """

    def __init__(
        self,
        fitter: Fitter,
        steps: Sequence[Step],
        task_of: Callable[[Step], Task],
        probe: Query,
        debias: bool,
    ) -> None:
        self._fitter, self._task_of, self._debias, self._probe = fitter, task_of, debias, probe
        self._links: list[_Link] = []
        # Over a surface of subgroups, undersmoothing would cost too much variance.
        undersmooths = not steps[0].given
        for step in steps:
            # After a step with no background, nothing is left for later ones to average.
            if not self._links or self._links[-1].background:
                self._links.append(_Link(fitter, step, task_of(step), debias, undersmooths))
        chain, growth = grow(fitter, self._links[0].task, self._climb)
        unresolved = max(growth.unresolved, *(link.leftover() for link in self._links))
        self.chain, self.growth = self._with_overlaps(chain), replace(growth, unresolved=unresolved)
        self.first: Regression = self._links[0].first

    def _climb(self, count: int) -> Rung[Chain]:
        chain, self._count = Chain(), count
        for link in self._links:
            chain = link.extend(chain, count)
        answers = chain.estimate(self._probe)
        size = max(link.first.features.size for link in self._links)
        return Rung(
            chain, size, answers.value, np.linalg.norm(answers.influence, axis=0), answers.influence
        )

    def _with_overlaps(self, chain: Chain) -> Chain:
        added = (
            Overlap.measure(self._fitter, link.propensity)
            for link in chain.links[len(chain.overlaps) :]
        )
        return replace(chain, overlaps=(*chain.overlaps, *added))

    def branch(self, depth: int, step: Step, all_rows: bool) -> Chain:
        """Return the first ``depth`` links, then another step on all rows or on the sample."""
        trunk = self.chain.head(depth)
        if not self._links[len(trunk.links) - 1].background:
            return trunk
        fitter = self._fitter if all_rows else self._fitter.on_sample
        link = _Link(fitter, step, self._task_of(step), self._debias)
        return self._with_overlaps(link.extend(trunk, self._count))

    def indicators(self, target: Target, all_rows: bool) -> Chain:
        """Refit the first link to indicators of its target, on all rows or on the sample."""
        own, count = self._links[0], self._count
        task = replace(own.task, target=target)
        link = _Link(
            self._fitter if all_rows else self._fitter.on_sample, own.step, task, self._debias
        )
        buckets = link.options.buckets.at_most(_INDICATOR_BUCKETS)
        link.priors = own.priors
        link.options = replace(link.options, buckets=buckets, distrust=_INDICATOR_DISTRUST)
        if all_rows or self._fitter.dataset.table.rows >= _ROWS_WORTH_TUNING:
            link.priors = link.fitter.tune(task, most_rows=None if all_rows else _INDICATOR_ROWS)
        elif not task.family.is_plain:
            link.priors = [for_indicators(own.priors[0], own.focus.factors(_INDICATOR_SCALE))]
        if not (all_rows or task.family.is_plain):
            count = min(count, _INDICATOR_FEATURES)
        return link.extend(Chain(overlaps=self.chain.overlaps[:1]), count, own.propensity)
