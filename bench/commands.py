"""Write job files, and run the command line on them as a user would."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_toml(own)}" for key, own in value.items()) + "}"
    return json.dumps(value)


def write_job(path: Path, data: Path, model: dict[str, Any], **tables: Any) -> Path:
    """Write a job with one default curve, whose output folder is named after the file."""
    job = {"data": str(data), "output": path.stem, "model": {"estimator": "DoseResponse"} | model}
    job |= {"queries": {"curve": {"method": "curve"}}} | tables
    path.write_text("".join(f"{key} = {_toml(value)}\n" for key, value in job.items()))
    return path


def start(command: str, job: Path) -> subprocess.Popen:
    arguments = [sys.executable, "-m", "scalekc", command, str(job)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(arguments, **pipes, text=True, start_new_session=True)


def output_of(command: str, job: Path) -> str:
    process = start(command, job)
    output = process.communicate()[0]
    if process.returncode:
        raise RuntimeError(output)
    return output
