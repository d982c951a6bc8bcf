"""Read the user's ``engine`` and ``device`` options."""

from scalekc.engines.engine import Engine
from scalekc.errors import InputError


def choose_engine(engine: str, device: str) -> Engine:
    """Return the engine, or say why it cannot run here."""
    if engine not in ("auto", "tiles"):
        raise InputError(f"engine must be 'auto' or 'tiles', not {engine!r}.")
    if device != "cpu":
        raise InputError(f"device must be 'cpu', not {device!r}.")
    return Engine()
