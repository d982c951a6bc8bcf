"""The memory and threads that this process may use."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import Any

import dask.system
import psutil
from dask.utils import parse_bytes
from threadpoolctl import ThreadpoolController

from scalekc.errors import InputError

DEFAULT_MEMORY_SHARE = 0.6


def thread_count() -> int:
    """Return the cores allowed by affinity, cgroup and SLURM allocation."""
    allocated = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE")
    return min(dask.system.CPU_COUNT, int(allocated or dask.system.CPU_COUNT))


def memory_budget(limit: int | str | None) -> int:
    """Return ``limit`` in bytes, or a share of what the machine and the job allow."""
    if limit is None:
        allowed = min(psutil.virtual_memory().total, *cgroup_limits(), *_slurm_limits(), 2**63)
        return int(DEFAULT_MEMORY_SHARE * allowed)
    try:
        return parse_bytes(limit)
    except (ValueError, AttributeError):
        raise InputError(f"memory_limit={limit!r} is not a size. Write it like '8GB'.") from None


def cgroup_limits(root: Path = Path("/")) -> Iterator[int]:
    """Yield the memory limits of this process's cgroup and of every cgroup above it."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        folder = Path(group.lstrip("/"))
        for level in (folder, *folder.parents):
            file = root / "sys/fs/cgroup" / controllers / level / name
            if os.access(file, os.R_OK) and (text := file.read_text().strip()).isdigit():
                yield int(text)


def _slurm_limits() -> Iterator[int]:
    for name, count in (("SLURM_MEM_PER_NODE", 1), ("SLURM_MEM_PER_CPU", thread_count())):
        if mebibytes := int(os.environ.get(name, 0)):
            yield mebibytes * count * 2**20


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


def blas_threads(count: int) -> AbstractContextManager[Any]:
    """Limit this process's BLAS threads from now on or, in a ``with`` statement, until its end."""
    return _thread_pools().limit(limits=count, user_api="blas")


def map_threads(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """Apply a function to each item, sharing the cores among them."""
    if len(items) == 1:
        return [function(items[0])]
    workers = min(len(items), thread_count())
    with blas_threads(thread_count() // workers), ThreadPoolExecutor(workers) as pool:
        return list(pool.map(function, items))
