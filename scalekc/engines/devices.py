"""Where arrays live."""

import os
from typing import Any

import numpy as np

from scalekc.arrays import Array
from scalekc.errors import UnavailableError, require
from scalekc.resources import node_cache

_RESIDENT_SHARE = 0.5


class Device:
    """The CPU, with NumPy arrays. A subclass stands for another array library."""

    name = "cpu"

    def put(self, array: Any) -> Array:
        """Return a float64 array on this device, without a copy if it is one already."""
        return np.asarray(array, dtype=float)

    def capacity(self) -> float:
        """Return the bytes of blocks that may stay on the device between passes."""
        return 0.0

    def check(self) -> None:
        """Raise `UnavailableError` unless the device works in this process."""


class Cuda(Device):
    """The first GPU that this process can see, with CuPy arrays."""

    name = "cuda"

    def put(self, array: Any) -> Array:
        """Return a float64 array on this device, without a copy if it is one already."""
        return _cupy().asarray(array, dtype=float)

    def capacity(self) -> float:
        """Return the bytes of blocks that may stay on the device between passes."""
        return _RESIDENT_SHARE * _cupy().cuda.Device().mem_info[1]

    def check(self) -> None:
        """Raise `UnavailableError` unless the device works in this process."""
        cupy = _cupy()
        try:
            probe = cupy.exp2(cupy.eye(2))
            float((probe @ cupy.linalg.cholesky(probe)).sum())
        except Exception as error:  # the driver, compiler and each library have their own types
            raise UnavailableError(
                f"device='cuda' needs a working NVIDIA GPU and CUDA libraries: {error}"
            ) from error


def _cupy() -> Any:
    if "CUPY_CACHE_DIR" not in os.environ:
        os.environ["CUPY_CACHE_DIR"] = str(node_cache("cupy"))
    return require("cupy", "cuda")
