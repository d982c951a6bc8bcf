"""Learn a kernel: several starts on a few rows, a refinement on more, then a rotation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from scalekc.arrays import Host
from scalekc.data.encoding import Variable
from scalekc.engines.engine import Engine
from scalekc.features.base import Term
from scalekc.features.columns import ColumnTerm
from scalekc.features.nystrom import NystromTerm, pivots
from scalekc.kernels.factor import Component, Factor
from scalekc.kernels.formulas import Kernel, Linear
from scalekc.kernels.metric import Metric
from scalekc.regression.evidence import Candidate, Evidence, Learned, Model
from scalekc.regression.pilot import Pilot
from scalekc.regression.screening import Screen

import os
P = eval(os.environ.get("KC", "{}"))

_START_ROWS = 2000
_REFINE_ROWS = P.get("rows", 6000)
_MOST_AXES = 24
_MOST_DIRECTIONS = 8
_MOST_LINEAR_COLUMNS = 150
_NEGLIGIBLE_SCALE = 0.01
_FINE_VARIANCE = 20.0


@dataclass(frozen=True)
class Prior:
    """A learned kernel, whose variances sum to one.

    Attributes
    ----------
    signal_to_noise
        The prior variance over the noise variance.
    information
        The independent rows that each row of the table is worth.
    """

    components: tuple[Component, ...]
    linear: tuple[Term, ...]
    signal_to_noise: float
    information: float

    @property
    def factors(self) -> tuple[Factor, ...]:
        """The factors of all the components."""
        return tuple(factor for component in self.components for factor in component.factors)

    def bandwidth(self, role: str, rows: int) -> float:
        """Return the highest frequency in a role that this many rows can resolve."""
        frequencies = [0.0]
        for component in self.components:
            power = component.variance * self.signal_to_noise * self.information * rows
            frequencies += [
                factor.metric.scales.max() * (2 * np.log(power)) ** 0.5
                for factor in component.factors
                if factor.role == role and power > 1 and not isinstance(factor.kernel, Linear)
            ]
        return max(frequencies)

    def lengthscales(self, variables: Mapping[str, Variable]) -> dict[str, float]:
        """Return the shortest lengthscale of each column that matters, in the data's units."""
        shortest: dict[str, float] = {}
        for component in self.components:
            for factor in component.factors:
                variable, at = variables[factor.role], factor.metric.columns
                units = np.nan_to_num(variable.units[at], nan=1.0)
                for source, unit, scale in zip(variable.sources[at], units, factor.metric.scales, strict=True):
                    label = variable.labels[source]
                    shortest[label] = min(shortest.get(label, np.inf), float(unit / scale))
        return shortest


def learn_prior(
    pilot: Pilot,
    variables: Mapping[str, Variable],
    kernels: Mapping[str, Kernel],
    fixed: Mapping[str, tuple[Factor, ...]],
    summands: Sequence[Sequence[str]],
    has_linear: bool,
    targets: Host,
    table_rows: int,
    engine: Engine,
) -> Prior:
    """Learn a sum of product kernels, one for each list of roles in ``summands``.

    ``has_linear`` adds a linear effect of every column, which catches confounders too weak for
    the pilot rows to reveal.
    """
    search = _Search(pilot, variables, kernels, fixed, has_linear, targets, engine)
    most = int(max(_REFINE_ROWS, 6 * table_rows**0.5))
    starts = search.starts(summands)
    evidence = search.evidence(starts[0], _START_ROWS)
    model = min((evidence.minimise(start, P.get("s1",12)) for start in starts), key=lambda pair: pair[1])[0]
    evidence = search.evidence(model, most)
    model, loss = evidence.minimise(model, P.get("s2",25))
    rotated = search.rotate(model, evidence)
    if added := sum(_free_entries(f.mixing) for candidate in rotated for f in candidate.learned):
        rotated, rotated_loss = evidence.minimise(rotated, P.get("s3",25))
        if P.get("v"): print("rot", loss - rotated_loss, added)
        if loss - rotated_loss > added:
            model = rotated
    if P.get("v"):
        for c in model: print(c.variance, c.linear_role, [(f.role, f.scales.round(2), np.linalg.norm(f.mixing, axis=0).round(2)) for f in c.learned], evidence.noise)
    return search.prior(model, min(most, len(pilot.block)))


def _free_entries(mixing: Host) -> int:
    width, rank = mixing.shape
    return width * rank - rank * (rank - 1) // 2


class _Search:
    def __init__(
        self,
        pilot: Pilot,
        variables: Mapping[str, Variable],
        kernels: Mapping[str, Kernel],
        fixed: Mapping[str, tuple[Factor, ...]],
        has_linear: bool,
        targets: Host,
        engine: Engine,
    ) -> None:
        self.pilot, self.variables, self.kernels = pilot, variables, kernels
        self.has_linear, self.targets, self.engine = has_linear, targets, engine
        self.fixed = fixed
        values = pilot.block.values
        inputs = np.hstack([(pilot.warps[role] or np.asarray)(values[role]) for role in kernels])
        self.information = pilot.information(inputs, targets)
        count = self.information * len(inputs)
        self.screen = Screen.of(inputs, targets, pilot.block.weights, count)
        stops = np.cumsum([variables[role].width for role in kernels])
        self.spans = {
            role: slice(stop - variables[role].width, stop)
            for role, stop in zip(kernels, stops, strict=True)
        }

    def starts(self, summands: Sequence[Sequence[str]]) -> list[Model]:
        """Return a start that trusts the screen, and a rougher one that treats columns alike."""
        linear = tuple(
            Candidate(0.1 / self.variables[role].width, linear_role=role)
            for role in self.kernels
            if self.has_linear and self.variables[role].width <= _MOST_LINEAR_COLUMNS
        )
        if all(role in self.fixed for role in self.kernels):
            return [tuple(self._candidate(roles, 1, 1, False) for roles in summands)]
        return [
            tuple(
                self._candidate(roles, reach, doubt, len(roles) > 1 and len(summands) > 1)
                for roles in summands
            )
            + linear
            for reach, doubt in ((0.7, 0.15), (2.0, 0.7))
        ]

    def _candidate(
        self, roles: Sequence[str], reach: float, doubt: float, is_interaction: bool
    ) -> Candidate:
        reach *= 0.4 if is_interaction else 1
        return Candidate(
            1.0 if is_interaction else 3.0,
            tuple(self._learned(role, reach, doubt) for role in roles if role not in self.fixed),
            tuple(factor for role in roles for factor in self.fixed.get(role, ())),
        )

    def _learned(self, role: str, reach: float, doubt: float) -> Learned:
        variable, kernel = self.variables[role], self.kernels[role]
        assert not isinstance(kernel, Linear)
        strength = np.zeros(len(variable.labels))
        np.maximum.at(strength, variable.sources, self.screen.strength[self.spans[role]])
        ranked = np.argsort(-strength, kind="stable")
        kept = ranked[np.isin(ranked, variable.sources)]
        kept = np.sort(kept[: np.clip((strength > 1).sum() + 8, _MOST_AXES // 2, 2 * _MOST_AXES)] if len(kept) > _MOST_AXES else kept)
        columns = np.flatnonzero(np.isin(variable.sources, kept))
        scales = np.where(strength[kept] > 1, 1.0, doubt)
        scales *= reach / max(np.linalg.norm(scales), doubt)
        groups = np.searchsorted(kept, variable.sources[columns])
        no_mixing = np.zeros((variable.width, 0))
        return Learned(role, kernel, self.pilot.warps[role], columns, groups, scales, no_mixing)

    def evidence(self, model: Model, rows: int) -> Evidence:
        """Set up the likelihood on the first pilot rows."""
        block = self.pilot.block.head(rows)
        budget = int(np.clip(P.get("bud",1.6) * len(block) ** 0.5, 60, 400))
        centres = []
        for candidate in model:
            roles = {f.role for f in (*candidate.learned, *candidate.fixed)}
            is_interaction = len(roles) > 1 and sum(not c.linear_role for c in model) > 1
            centres.append(self._centres(block, roles, budget // 2 if is_interaction else budget))
        count = self.information * len(block)
        return Evidence(model, block, self.targets[:rows], centres, count, self.engine)

    def _centres(self, block: Any, roles: set[str], budget: int) -> Host:
        if not roles:
            return np.zeros(0, int)
        width = sum(len(set(self.variables[role].sources)) for role in roles)
        if width == 1:
            budget = max(budget // 6, 14, *(self.variables[role].width for role in roles))
        # Pivoting under a short lengthscale skips repeats and spreads the centres evenly.
        factors = tuple(
            Factor(
                role,
                type(self.kernels[role])() if False else _GAUSSIAN,
                Metric.isotropic(self.variables[role].width, 2 / width**0.5, self.pilot.warps[role]),
            )
            for role in sorted(roles)
        )
        pool = block[: max(budget, 300) if width <= 2 else budget + budget // 4].values
        return pivots(NystromTerm.at(Component(factors), pool).norm())[0][:budget]

    def rotate(self, model: Model, evidence: Evidence) -> Model:
        """Add the directions in which the widest factor's summand varies most."""
        options = [
            (len(candidate.learned) == 1, len(factor.scales), at, position)
            for at, candidate in enumerate(model)
            for position, factor in enumerate(candidate.learned)
            if len(factor.scales) > 1
        ]
        if not options:
            return model
        _, _, at, position = max(options)
        factor = model[at].learned[position]
        gradients = evidence.input_gradients(model)[at][position]
        energy, directions = np.linalg.eigh(gradients.T @ gradients)
        numeric = ~self.variables[factor.role].is_indicator
        affordable = max(1, int(self.information * len(self.targets) / (15 * len(numeric))))
        rank = min(_MOST_DIRECTIONS, affordable, max(1, int((energy > 0.01 * energy[-1]).sum())))
        mixing = np.zeros((len(numeric), rank))
        mixing[factor.columns] = directions[:, -rank:] * factor.scales[factor.groups, None]
        shrink = 0.3 if rank > 2 else 0.7
        learned = list(model[at].learned)
        learned[position] = replace(
            factor, scales=np.maximum(shrink * factor.scales, 1e-3), mixing=mixing * (1 - shrink**2) ** 0.5
        )
        return (*model[:at], replace(model[at], learned=tuple(learned)), *model[at + 1 :])

    def prior(self, model: Model, rows: int) -> Prior:
        """Freeze the search's result."""
        kernels = [candidate for candidate in model if candidate.linear_role is None]
        # What the pilot rows could not have detected is left possible.
        floor = 1 / (self.information * rows)
        variances = {c.linear_role: c.variance for c in model}
        total = sum(max(candidate.variance, floor) for candidate in kernels)
        components = tuple(
            Component((*map(_frozen, c.learned), *c.fixed), max(c.variance, floor) / total)
            for c in kernels
        )
        if self.has_linear:
            roles = {factor.role for factor in components[0].factors}
            rivals = [
                Component(own, component.variance)
                for component in components
                if (own := tuple(factor for factor in component.factors if factor.role in roles))
            ]
            finer = tuple(map(_finer, max(rivals, key=_variation).factors))
            components += (Component(finer, _FINE_VARIANCE * floor / total),)
        linear = tuple(
            ColumnTerm(role, width, max(variances.get(role, 0.1 / width), floor / 10) / total)
            for role in self.kernels
            if self.has_linear and (width := self.variables[role].width)
        )
        share = self.information * self.pilot.merged_share
        return Prior(components, linear, total, share)


from scalekc.kernels.formulas import Gaussian
_GAUSSIAN = Gaussian()


def _variation(component: Component) -> float:
    """Return roughly how much of a component's variance is not constant over the data."""
    reach = sum(np.square(factor.metric.matrix).sum() for factor in component.factors)
    return component.variance * reach / (1 + reach)


def _finer(factor: Factor) -> Factor:
    """Shorten the lengthscales, for detail that only more rows can show."""
    stretch = max(3.0, 1.5 / np.linalg.norm(factor.metric.matrix))
    return replace(factor, metric=replace(factor.metric, matrix=stretch * factor.metric.matrix))


def _frozen(factor: Learned) -> Factor:
    """Express a learned factor in as few coordinates as its metric needs."""
    axes = np.zeros(len(factor.mixing))
    axes[factor.columns] = factor.scales[factor.groups]
    lengths = np.hypot(axes, np.linalg.norm(factor.mixing, axis=1))
    columns = np.flatnonzero(lengths >= _NEGLIGIBLE_SCALE * min(1.0, lengths.max()) / 3)
    matrix = axes[columns]
    if factor.mixing.size:
        whole = np.hstack([np.diag(matrix), factor.mixing[columns]])
        directions, singular, _ = np.linalg.svd(whole, full_matrices=False)
        matrix = (directions * singular)[:, singular >= _NEGLIGIBLE_SCALE * min(1.0, singular[0])]
        matrix *= np.sign(matrix[np.abs(matrix).argmax(axis=0), np.arange(matrix.shape[1])])
    return Factor(factor.role, factor.kernel, Metric(columns, matrix, factor.warp))
