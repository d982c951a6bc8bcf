"""Keep blocks on a device between passes, in whichever process read them."""

import threading
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from scalekc.data.block import Block

_lock = threading.Lock()
_kept: dict[tuple[str, int], tuple[list[Block], int]] = {}


@dataclass(frozen=True)
class ResidentReader:
    """Moves a reader's blocks, and keeps them for as long as there is room.

    The parts that do not fit are read again on each pass. Other tasks' threads keep the device
    busy meanwhile.
    """

    reader: Callable[[int, Any], Iterator[Block]]
    place: Callable[[Block], Block]
    capacity: Callable[[], float]
    token: str = field(default_factory=lambda: uuid.uuid4().hex, compare=False)

    def __call__(self, start: int, content: Any) -> Iterator[Block]:
        """Yield the blocks of one part."""
        if (self.token, start) in _kept:
            yield from _kept[self.token, start][0]
            return
        blocks, size, capacity = [], 0, self.capacity()
        for block in self.reader(start, content):
            size += 8 * len(block) * (1 + sum(matrix.shape[1] for matrix in block.values.values()))
            block = self.place(block)
            if size <= capacity:
                blocks.append(block)
            yield block
        with _lock:
            if size + sum(taken for _, taken in _kept.values()) <= capacity:
                _kept[self.token, start] = blocks, size


def release(token: str) -> None:
    """Drop the blocks that one reader kept in this process."""
    with _lock:
        for key in [key for key in _kept if key[0] == token]:
            del _kept[key]
