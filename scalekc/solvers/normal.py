"""The normal equations of a table, assembled and factorised."""

import numpy as np

from scalekc.arrays import Array, Cholesky, Host, add_to_diagonal, namespace, to_host
from scalekc.data.table import Table
from scalekc.errors import NotConvergedError
from scalekc.solvers.problem import Problem

_SINGLE_PRECISION_JITTER = 3e-14
_PROBES = 8
# Each lost direction adds about 1 / m to the excess.
_MOST_SHARE_LOST = 0.002


def factorise(matrix: Array, damping: float = 0.0) -> tuple[Cholesky, float]:
    """Factorise with the least diagonal jitter that hides rounding, or more up to ``damping``."""
    trace = float(namespace(matrix).linalg.trace(matrix))
    jitter = float(max(np.finfo(float).eps * trace, min(damping, _SINGLE_PRECISION_JITTER * trace)))
    for _ in range(8):
        try:
            return Cholesky(matrix, jitter), jitter
        except np.linalg.LinAlgError:
            jitter *= 10
    raise NotConvergedError(
        "The normal equations are not finite. Check the lengthscales, centres and penalty."
    )


class Plain:
    """NᵀWN + λK as it stands. Squaring N costs half the digits, which the jitter has to cover.

    Attributes
    ----------
    coefficients
        The solution on this table.
    """

    def __init__(self, problem: Problem, table: Table) -> None:
        self._put = problem.engine.put
        gram, moment = problem.gram(table)
        self._ridge = problem.features.norm(problem.engine)
        self._ridge *= float(problem.penalty)
        gram += self._ridge
        self._factor, self.jitter = factorise(gram, problem.damping)
        self.coefficients = self.solve(moment)

    def solve(self, right: Host) -> Host:
        """Solve against other right-hand sides."""
        return self._factor.solve_host(right)

    def penalty_times(self, vectors: Host) -> Host:
        """Multiply by the part of the equations that does not depend on the rows."""
        return to_host(self._ridge @ self._put(vectors)) + self.jitter * vectors

    def is_faithful(self) -> bool:
        """Whether hardly any direction is held mainly by the jitter, judged by random probes."""
        probes = np.random.default_rng(0).normal(size=(len(self.coefficients), _PROBES))
        lost = np.square(self.jitter * self.solve(probes)).sum() / _PROBES
        return lost < _MOST_SHARE_LOST * len(probes)


class Whitened:
    """The same equations in features of unit kernel norm: thrice the cost, every digit kept."""

    def __init__(self, problem: Problem, table: Table) -> None:
        self._put, self._penalty = problem.engine.put, problem.penalty
        self._root, self.jitter = factorise(problem.features.norm(problem.engine))
        self._basis = self._root.whitening()
        gram, moment = problem.gram(table, to_host(self._basis))
        self._factor, _ = factorise(add_to_diagonal(gram, problem.penalty))
        self.coefficients = to_host(self._basis @ self._factor.solve(self._put(moment)))

    def solve(self, right: Host) -> Host:
        """Solve against other right-hand sides."""
        return to_host(self._basis @ self._factor.solve(self._basis.T @ self._put(right)))

    def penalty_times(self, vectors: Host) -> Host:
        """Multiply by the part of the equations that does not depend on the rows."""
        lower = self._root.lower
        return self._penalty * to_host(lower @ (lower.T @ self._put(vectors)))


def normal_equations(problem: Problem, table: Table, can_repeat: bool) -> Plain | Whitened:
    """Assemble the cheaper form if it is the problem that was posed.

    A damped problem includes its jitter by design. Otherwise the plain form is tried first only
    if a second pass over the table would be cheap.
    """
    if problem.damping or can_repeat:
        plain = Plain(problem, table)
        if problem.damping or plain.is_faithful():
            return plain
        del plain
    return Whitened(problem, table)
