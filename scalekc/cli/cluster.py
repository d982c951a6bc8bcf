"""Start, or join, the Dask cluster that a job's [cluster] table asks for."""

import inspect
import logging
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import psutil

from scalekc.cli.job import check_keys, chosen, located, require_kind
from scalekc.errors import InputError, UnavailableError, require
from scalekc.resources import thread_count

_QUEUES = {
    "slurm": "SLURMCluster",
    "pbs": "PBSCluster",
    "sge": "SGECluster",
    "lsf": "LSFCluster",
    "oar": "OARCluster",
    "moab": "MoabCluster",
    "htcondor": "HTCondorCluster",
}
_LOOPBACK = "127.0.0.1"
_MOST_WORKERS = 10_000
_CONNECT_SECONDS, _QUEUE_SECONDS = 30, 86_400


@dataclass(frozen=True)
class Cluster:
    """A checked [cluster] table.

    Attributes
    ----------
    count
        The number of local workers or of batch jobs.
    timeout
        The seconds to wait for the first worker.
    """

    kind: str
    count: int
    timeout: float
    options: dict[str, Any]

    @classmethod
    def read(cls, table: dict[str, Any], folder: Path) -> Self:
        """Check the table, and that its packages are installed."""
        require("distributed", "cluster")
        options = dict(table)
        joins = "address" in table or "scheduler_file" in table
        kinds = ["local", "scheduler", *_QUEUES]
        kind = chosen(
            "[cluster] kind", options.pop("kind", "scheduler" if joins else "local"), kinds
        )
        known, required = _keys(kind)
        check_keys("[cluster]", table, [*known, "kind", "timeout"], required)
        counted = "workers" if kind == "local" else "jobs"
        count = options.pop(counted, thread_count() if kind == "local" else 1)
        for key, value in ((counted, count), ("threads", options.get("threads", 1))):
            require_kind(f"[cluster] {key}", value, int)
            if not 0 < value <= _MOST_WORKERS:
                raise InputError(f"[cluster] {key} must be from 1 to {_MOST_WORKERS:,}.")
        if kind == "scheduler" and ("address" in table) == ("scheduler_file" in table):
            raise InputError("[cluster] needs one of the keys 'address' and 'scheduler_file'.")
        if "scheduler_file" in options:
            require_kind("[cluster] scheduler_file", options["scheduler_file"], str)
            options["scheduler_file"] = located(options["scheduler_file"], folder)
        if "interface" in options:
            chosen("[cluster] interface", options["interface"], psutil.net_if_addrs())
        timeout = options.pop(
            "timeout", _QUEUE_SECONDS if kind in _QUEUES else _CONNECT_SECONDS * 4
        )
        require_kind("[cluster] timeout", timeout, int | float)
        return cls(kind, count, timeout, options)

    @property
    def threads(self) -> int | None:
        """The tasks that can run at once, if the table tells."""
        if self.kind == "scheduler":
            return None
        threads = self.count * self.options.get("cores", self.options.get("threads", 1))
        return min(threads, thread_count()) if self.kind == "local" else threads

    def queue(self, private: Path) -> Any:
        """Return a batch cluster with no jobs yet. Its TLS keys are kept in ``private``."""
        defaults = {
            "security": True,
            "shared_temp_directory": str(private),
            "log_directory": str(private.parent / "worker-logs"),
            "processes": self.options["cores"],
            "python": sys.executable,
        }
        extra = [
            *self.options.get("worker_extra_args", []),
            "--dashboard-address",
            f"{_LOOPBACK}:0",
        ]
        scheduler = {"dashboard_address": f"{_LOOPBACK}:0"} | self.options.get(
            "scheduler_options", {}
        )
        fixed = {"worker_extra_args": extra, "scheduler_options": scheduler}
        return _queue_class(self.kind)(**defaults | self.options | fixed)

    @contextmanager
    def client(self, private: Path) -> Iterator[None]:
        """Make a client the active one, once it has a worker. Stop whatever was started."""
        from distributed import Client, LocalCluster

        with ExitStack() as stack:
            try:
                if self.kind == "scheduler":
                    self._await_file()
                    client = Client(**self.options, timeout=min(self.timeout, _CONNECT_SECONDS))
                elif self.kind == "local":
                    cluster = LocalCluster(
                        n_workers=self.count,
                        threads_per_worker=self.options.get("threads", 1),
                        host=_LOOPBACK,
                        dashboard_address=f"{_LOOPBACK}:0",
                        silence_logs=logging.ERROR,
                    )
                    client = Client(stack.enter_context(cluster))
                else:
                    cluster = stack.enter_context(self.queue(private))
                    cluster.scale(jobs=self.count)
                    cluster.sync(cluster._correct_state)  # raises now if the queue refuses the jobs
                    client = Client(cluster)
                stack.enter_context(client).wait_for_workers(1, self.timeout)
            except (OSError, RuntimeError, ValueError) as error:
                raise UnavailableError(f"The cluster gave no worker: {error}") from error
            yield

    def _await_file(self) -> None:
        """Wait for a scheduler that is starting, though not for ever as Dask would."""
        deadline, path = time.monotonic() + self.timeout, self.options.get("scheduler_file")
        while path and not Path(path).exists():
            if time.monotonic() > deadline:
                raise TimeoutError(f"{path!r} did not appear within {self.timeout} s.")
            time.sleep(0.2)


def _queue_class(kind: str) -> Any:
    return getattr(require("dask_jobqueue", "cluster"), _QUEUES[kind])


def _keys(kind: str) -> tuple[list[str], list[str]]:
    """Return a kind's own keys, and those that it requires."""
    if kind not in _QUEUES:
        return ["workers", "threads"] if kind == "local" else ["address", "scheduler_file"], []
    cluster = _queue_class(kind)
    classes = [cluster, *cluster.job_cls.__mro__[:-1]]
    known = {name for own in classes for name in inspect.signature(own.__init__).parameters}
    # Only the user can know which network the nodes share, and may be listened on.
    return sorted(known - {"self", "n_workers"} | {"jobs"}), ["cores", "memory", "interface"]
