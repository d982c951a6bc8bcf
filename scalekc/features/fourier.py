"""Random Fourier features, which factor by role through the angle-sum rule."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from scalekc.arrays import Array, Host, beside, join_columns
from scalekc.data.block import Values
from scalekc.engines.engine import HOST, Engine
from scalekc.errors import InputError
from scalekc.features.base import Term
from scalekc.kernels.factor import Component, Factor, Inner, Panel, constant_panel, with_ones
from scalekc.kernels.formulas import Linear, cosine


@dataclass(frozen=True)
class FourierTerm(Term):
    """The cosines and then the sines of ⟨ω, u⟩, for each frequency ω."""

    factors: tuple[Factor, ...]
    frequencies: tuple[Host, ...]
    variance: float = 1.0

    @property
    def size(self) -> int:
        """The number of features."""
        return 2 * self.frequencies[0].shape[1]

    @property
    def roles(self) -> frozenset[str]:
        """The roles on which the features depend."""
        return frozenset(factor.role for factor in self.factors)

    def panel(self, values: Values) -> Panel:
        """Describe the factor of the features that belongs to the roles in ``values``."""
        present = [at for at, factor in enumerate(self.factors) if factor.role in values]
        if not present:
            return constant_panel(values, np.repeat([1.0, 0.0], self.size // 2))
        left = with_ones(join_columns([self.factors[at].coordinates(values) for at in present]))
        frequencies = np.tile(np.vstack([self.frequencies[at] for at in present]), 2)
        phases = np.repeat([0, -np.pi / 2], self.size // 2)
        return (Inner(left, beside(left, np.vstack([frequencies, phases])), cosine),)

    def norm(self, engine: Engine = HOST) -> Array:
        """Return the matrix of the squared kernel norm of a coefficient vector."""
        return super().norm(engine) * (self.size // 2)

    def leading(self, share: float) -> Host:
        """Mark the features that a smaller budget would have kept."""
        return np.tile(np.arange(self.size // 2) < share * self.size / 2, 2)

    def join(self, left: Host, right: Host) -> Host:
        """Add the angles."""
        return _unpack(_pack(left) * _pack(right))

    def fold(self, coefficients: Host, left: Host) -> Host:
        """Return the vector v for which v · right = coefficients · join(left, right)."""
        return _unpack(_pack(coefficients) * _pack(left).conj())


def _pack(features: Host) -> Host:
    cosines, sines = np.split(features, 2, axis=-1)
    return cosines + 1j * sines


def _unpack(numbers: Host) -> Host:
    return np.concatenate([numbers.real, numbers.imag], axis=-1)


@dataclass(frozen=True)
class RandomFourier:
    """Features from random frequencies of the kernel. The model then holds no centres.

    Parameters
    ----------
    n_features : int, optional
        The number of features, two for each frequency. By default it grows until the answer
        settles.
    """

    n_features: int | None = None
    takes_linear_kernels: ClassVar[bool] = False

    @property
    def count(self) -> int | None:
        """The number of features asked for, if any."""
        return self.n_features

    def terms(
        self,
        components: Sequence[Component],
        rows: Values,
        count: int,
        negligible: float,
        seed: int,
    ) -> tuple[Term, ...]:
        """Build about ``count`` features for the components, given shuffled rows of the data."""
        generator = np.random.default_rng(seed)
        head = {role: matrix[:256] for role, matrix in rows.items()}
        components = [component for component in components if component.anchors is None]
        shares = np.array([component.variance for component in components]) ** 0.25
        counts = np.maximum(1, np.rint(count / 2 * shares / shares.sum())).astype(int)
        return tuple(
            FourierTerm(
                component.factors,
                tuple(_frequencies(factor, head, pairs, generator) for factor in component.factors),
                component.variance,
            )
            for component, pairs in zip(components, counts, strict=True)
        )


def _frequencies(factor: Factor, rows: Values, count: int, generator: np.random.Generator) -> Host:
    if isinstance(factor.kernel, Linear):
        raise InputError("The linear kernel has no Fourier features. Use Nystrom().")
    points = factor.coordinates(rows)
    drawn = factor.kernel.frequencies(generator, points.shape[1], count)
    # Frequencies follow each column's content, so that column order does not matter.
    signature = np.sqrt(np.arange(1, len(points) + 1)) @ points
    return drawn[np.argsort(np.argsort(signature))]
