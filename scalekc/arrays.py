"""The few operations that the array API lacks, or that differ between host and device."""

from typing import Any, TypeAlias

import array_api_compat
import numpy as np
import scipy.linalg

Array: TypeAlias = Any
"""An array of any array-API library, on any device."""

Host: TypeAlias = np.ndarray[Any, np.dtype[Any]]
"""A NumPy array."""


def namespace(array: Array) -> Any:
    """Return the array-API functions for an array."""
    return np if isinstance(array, np.ndarray) else array_api_compat.array_namespace(array)


def beside(reference: Array, values: Any, dtype: Any = None) -> Array:
    """Put host values on the device of ``reference``, by default with its type."""
    return namespace(reference).asarray(
        values, dtype=dtype or reference.dtype, device=array_api_compat.device(reference)
    )


def cast(array: Array, dtype: str) -> Array:
    """Convert to the named type, without a copy if it has that type already."""
    xp = namespace(array)
    return xp.astype(array, getattr(xp, dtype), copy=False)


def to_host(array: Array) -> Host:
    """Return a NumPy array with the same values."""
    if isinstance(array, np.ndarray):
        return array
    if array_api_compat.is_cupy_array(array):
        return array.get()
    return np.from_dlpack(array.to_device(namespace(array).Device("CPU_DEVICE")))


def take(array: Array, positions: Host, axis: int) -> Array:
    """Select along an axis, into a row-major array."""
    xp = namespace(array)
    return xp.take(array, beside(array, positions, xp.int64), axis=axis)


def join_columns(matrices: list[Array]) -> Array:
    """Place matrices side by side."""
    return matrices[0] if len(matrices) == 1 else namespace(matrices[0]).concat(matrices, axis=1)


def add_to_diagonal(matrix: Array, amount: float) -> Array:
    """Return ``matrix + amount * I``."""
    if isinstance(matrix, np.ndarray):
        shifted = matrix.copy()
        shifted.flat[:: len(matrix) + 1] += amount
        return shifted
    return matrix + amount * _identity(matrix)


def _identity(matrix: Array) -> Array:
    return namespace(matrix).eye(matrix.shape[0], dtype=matrix.dtype, device=matrix.device)


class Cholesky:
    """The factorisation of ``matrix + jitter * I``, on the device of the matrix.

    Raises
    ------
    numpy.linalg.LinAlgError
        If that matrix is not positive definite.
    """

    def __init__(self, matrix: Array, jitter: float = 0.0) -> None:
        xp = namespace(matrix)
        shifted = add_to_diagonal(matrix, jitter)
        if xp is np:
            self.lower = scipy.linalg.cho_factor(
                shifted.T, lower=True, overwrite_a=True, check_finite=False
            )[0]
        else:
            self.lower = xp.linalg.cholesky(shifted)
        self.log_determinant = 2 * float(xp.sum(xp.log(xp.linalg.diagonal(self.lower))))
        # CuPy reports a failed factorisation only through NaNs.
        if not np.isfinite(self.log_determinant):
            raise np.linalg.LinAlgError("the matrix is not positive definite")

    def solve(self, right: Array) -> Array:
        """Solve against columns on the same device."""
        xp = namespace(self.lower)
        if xp is np:
            triangular = scipy.linalg.solve_triangular
        elif array_api_compat.is_cupy_array(self.lower):
            from cupyx.scipy.linalg import solve_triangular as triangular  # type: ignore[no-redef]
        else:
            return xp.linalg.solve(self.lower.T, xp.linalg.solve(self.lower, right))
        half = triangular(self.lower, right, lower=True, check_finite=False)
        return triangular(self.lower, half, lower=True, trans="T", check_finite=False)

    def solve_host(self, right: Host) -> Host:
        """Solve against columns held on the host, and return the answer there."""
        return to_host(self.solve(beside(self.lower, right)))

    def inverse(self) -> Array:
        """Return the inverse matrix."""
        if isinstance(self.lower, np.ndarray):
            half = np.tril(scipy.linalg.lapack.dpotri(self.lower, lower=True)[0])
            return half + np.tril(half, -1).T
        return self.solve(_identity(self.lower))
