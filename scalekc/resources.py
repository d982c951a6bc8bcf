"""The memory and threads that this process may use."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

import dask.system
import psutil
from dask.utils import parse_bytes
from threadpoolctl import ThreadpoolController

from scalekc.errors import InputError, UnavailableError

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


def peak_memory() -> int:
    """Return the most bytes that this process has held."""
    import resource

    status = Path("/proc/self/status")
    if status.exists():  # getrusage would count the parent's peak, which a child inherits
        return 1024 * int(status.read_text().partition("VmHWM:")[2].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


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
    for name, copies in (("SLURM_MEM_PER_NODE", 1), ("SLURM_MEM_PER_CPU", thread_count())):
        if mebibytes := int(os.environ.get(name, 0)):
            yield mebibytes * copies * 2**20


def node_cache(name: str, exclusive: bool = False) -> Path:
    """Return a folder for compiled code that is local to the node and private to the user.

    An ``exclusive`` folder is also locked for the life of this process, and reused after it.
    """
    import fcntl

    root = Path(tempfile.gettempdir()) / f"scalekc-{os.getuid()}"
    root.mkdir(mode=0o700, exist_ok=True)
    status = root.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o022:
        raise UnavailableError(f"Others can write to {root}. Remove it, or set TMPDIR.")
    for slot in count():
        folder = root / f"{name}-{slot}"
        folder.mkdir(exist_ok=True)
        if not exclusive:
            break
        handle = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        except BlockingIOError:
            os.close(handle)
    return folder


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def blas_threads(threads: int, has_large_factors: bool = False) -> AbstractContextManager[Any]:
    """Limit this process's BLAS threads from now on or, in a ``with`` statement, until its end.

    SciPy's wheel has a BLAS of its own, whose idle threads spin on the cores that NumPy's needs.
    So it gets one thread, unless large factorisations repay more.
    """
    pools, limits = _thread_pools(), ExitStack()
    limits.enter_context(pools.limit(limits=threads))
    if not has_large_factors:
        own = [pool["filepath"] for pool in pools.info() if "scipy.libs" in pool["filepath"]]
        limits.enter_context(pools.select(filepath=own).limit(limits=1))
    return limits


def map_threads(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """Apply a function to each item, sharing the cores among them."""
    if len(items) == 1:
        return [function(items[0])]
    workers = min(len(items), thread_count())
    with blas_threads(thread_count() // workers), ThreadPoolExecutor(workers) as pool:
        return list(pool.map(function, items))
