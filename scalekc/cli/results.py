"""A job's output folder, in which run.json appears last and marks the results as complete."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from scalekc.cli.job import Job
from scalekc.data.staging import PARTIAL, make_folder, staged
from scalekc.errors import InputError
from scalekc.estimators.mediation import Decomposition
from scalekc.inference.effect import Effect

RECORD, MODEL = "run.json", "model.zarr"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class Output:
    """Results are staged beside the checkpoint, and then moved into the folder."""

    def __init__(self, job: Job, overwrite: bool) -> None:
        self.folder, self.overwrite = job.output, overwrite
        self.work = self.folder / ".unfinished"
        self.checkpoint, self._ready = self.work / "checkpoint", self.work / "ready"
        self._names = [
            MODEL,
            RECORD,
            *(f"{q}.{end}" for q in job.queries for end in ("csv", "png")),
        ]
        for name in self._names:
            inputs = [job.data, *(v for q in job.queries.values() for v in q.arguments.values())]
            if any(
                isinstance(v, str) and Path(v).resolve() == (self.folder / name).resolve()
                for v in inputs
            ):
                raise InputError(f"The result {name!r} would replace one of the job's inputs.")

    def check(self) -> None:
        """Refuse to replace earlier results unasked."""
        taken = [name for name in self._names if os.path.lexists(self.folder / name)]
        if taken and not (self.overwrite or self._ready.exists()):
            raise InputError(
                f"{str(self.folder / taken[0])!r} exists already. Choose another output folder, "
                "or pass --overwrite."
            )

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder for this run alone."""
        import fcntl

        make_folder(self.folder)
        make_folder(self.work)
        self.work.chmod(0o700)  # it holds sampled rows, and a cluster's keys
        with (self.work / "lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"Another run is writing to {str(self.folder)!r}.") from None
            except OSError:
                pass  # some cluster file systems have no locks
            for leftover in self.work.rglob(f"{PARTIAL}*"):
                shutil.rmtree(leftover, ignore_errors=True)
            yield

    def _move_into_place(self) -> None:
        """Replace the results one by one. While any are staged, a rerun may replace them again."""
        (self.folder / RECORD).unlink(missing_ok=True)
        for path in sorted(self._ready.iterdir(), key=lambda path: path.name == RECORD):
            if (self.folder / path.name).is_dir():
                (self.folder / path.name).rename(self.work / f"{PARTIAL}{path.name}")
            path.replace(self.folder / path.name)
        self._ready.rmdir()
        self.discard()

    def discard(self) -> None:
        """Remove the unfinished work, and the folder if that was all."""
        shutil.rmtree(self.work, ignore_errors=True)
        with suppress(OSError):
            self.folder.rmdir()

    def publish(self, model: Any, answers: dict[str, Any], record: dict[str, Any]) -> None:
        """Write every result."""
        with staged(self._ready, overwrite=True) as folder:
            folder.mkdir()
            model.save(folder / MODEL)
            for name, answer in answers.items():
                _write_answer(answer, folder / name)
            plain = json.loads(json.dumps(record, default=_plain), parse_constant=lambda _: None)
            (folder / RECORD).write_text(json.dumps(plain, indent=2, ensure_ascii=False), "utf-8")
        self._move_into_place()


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)


def _as_text(cell: Any) -> Any:
    """Stop a spreadsheet from reading the user's text as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell


def _write_answer(answer: Effect | Decomposition | np.ndarray, stem: Path) -> None:
    from matplotlib.figure import Figure

    if isinstance(answer, np.ndarray):
        frame = pd.DataFrame(answer).add_prefix("prediction ")
        effects: list[Effect] = []
    elif isinstance(answer, Decomposition):
        frames = {part: effect.to_frame() for part, effect in answer._asdict().items()}
        frame = pd.concat(frames, names=["part"]).reset_index(0, allow_duplicates=True)
        effects = list(answer)
    else:
        frame, effects = answer.to_frame(), [answer]
    frame.map(_as_text).rename(columns=_as_text).to_csv(f"{stem}.csv", index=False)
    if effects:
        figure = Figure((7, 4.4 * len(effects)), layout="constrained")
        for effect, ax in zip(
            effects, figure.subplots(len(effects), squeeze=False)[:, 0], strict=True
        ):
            effect.plot(ax)
        figure.savefig(f"{stem}.png", dpi=130)
