"""Whether the instruments predict the endogenous columns, and the features keep up with them."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from scalekc.arrays import Host
from scalekc.data.block import Block
from scalekc.errors import ResolutionWarning
from scalekc.features.base import FeatureMap
from scalekc.kernels.factor import Factor
from scalekc.regression.neighbours import neighbour_covariance
from scalekc.regression.two_stage.moments import JointGram, per_feature
from scalekc.solvers.normal import factorise

# Below this F, a 95% confidence set for one instrument's effect has no bound.
_UNBOUNDED = 3.84
_MOST_INFLATION = 3.0
_CONTROL_EMPHASIS = 100.0
_SIGNIFICANT = 4.0
_NOTABLE_SHARE = 0.05


@dataclass(frozen=True)
class FirstStage:
    """The ridge regression of the endogenous columns on all that is not h's own.

    Attributes
    ----------
    unexplained
        The residuals' covariance.
    freedom
        How far chance alone lowers that, in units of one row's share.
    """

    coefficients: Host
    unexplained: Host
    freedom: float

    @classmethod
    def fit(cls, moments: JointGram, penalty: float, with_instruments: bool = True) -> Self:
        """Fit with the excluded instruments or without them."""
        terms, gram = moments.terms, moments.gram
        variances = np.concatenate(
            [
                _CONTROL_EMPHASIS * per_feature(FeatureMap(terms.shared)),
                with_instruments * per_feature(FeatureMap(terms.excluded)),
                _CONTROL_EMPHASIS * per_feature(FeatureMap(terms.controls)),
            ]
        )
        at = slice(moments.instruments.start, moments.target)
        columns = slice(moments.target + 1, None)
        roots = np.sqrt(variances)[:, None]
        own, cross = roots * gram[at, at] * roots.T, roots * gram[at, columns]
        factor, _ = factorise(own + penalty * np.eye(len(own)))
        solved, kept = factor.solve(cross), factor.solve(own)
        unexplained = gram[columns, columns] - cross.T @ solved - solved.T @ (cross - own @ solved)
        return cls(roots * solved, unexplained, float(2 * np.trace(kept) - np.vdot(kept, kept.T)))


@dataclass(frozen=True)
class Strength:
    """The F statistic of the excluded instruments, and their effective number."""

    statistic: float
    freedom: float

    @classmethod
    def of(cls, full: FirstStage, without: FirstStage, count: float, needs_all: bool) -> Self:
        """Measure the weakest combination of the endogenous columns, or else the strongest."""
        energy, directions = np.linalg.eigh(without.unexplained)
        kept = energy > 1e-9
        if not kept.any():
            return cls(0.0, 1.0)
        basis = directions[:, kept] / np.sqrt(energy[kept])
        left = np.maximum(np.linalg.eigvalsh(basis.T @ full.unexplained @ basis), 1e-12)
        freedom = max(full.freedom - without.freedom, 1.0)
        statistics = (1 / left - 1) * max(count - full.freedom, 1) / freedom
        # The other endogenous directions use up one instrument each.
        share = freedom / max(freedom - kept.sum() + 1, 1) if needs_all else 1.0
        return cls(max(0.0, float(share * statistics[-1 if needs_all else 0])), freedom)

    @property
    def is_weak(self) -> bool:
        """Whether F is below about Montiel Olea and Pflueger's bound for a tenth of the bias."""
        return self.statistic < 10 + 13 / self.freedom**0.5

    @property
    def is_irrelevant(self) -> bool:
        """Whether F is so low that no multiple of the standard error is safe."""
        return self.statistic * (1 - _MOST_INFLATION**-2) < _UNBOUNDED

    @property
    def inflation(self) -> float:
        """The factor by which Fieller's interval for a ratio exceeds the usual one."""
        return _MOST_INFLATION if self.is_irrelevant else (1 - _UNBOUNDED / self.statistic) ** -0.5


def underfit(block: Block, factors: Sequence[Factor], residuals: Host) -> float:
    """Return, and warn of, the largest share of a variance that neighbouring rows still share."""
    shared, error = neighbour_covariance(block, factors, residuals, residuals)
    missed = float(np.max(shared * (shared > _SIGNIFICANT * error), initial=0.0))
    if missed > _NOTABLE_SHARE:
        warnings.warn(
            f"The first stage is underfitted: it misses at least {missed:.0%} of a variance that "
            "the instruments could explain. The estimate may be biased. Use more features.",
            ResolutionWarning,
            stacklevel=6,
        )
    return missed
