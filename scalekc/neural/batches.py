"""Shuffled minibatches, from a buffer that holds a few random parts of the table at a time."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from scalekc.arrays import Host
from scalekc.data.block import Block
from scalekc.data.dataset import Dataset
from scalekc.data.hashing import Purpose, uniform
from scalekc.errors import InputError

_HELD_OUT_SHARE, _MOST_HELD_OUT, _FEWEST_HELD_OUT = 0.15, 4000, 15
_MEMORY_SHARE, _MOST_BYTES, _MOST_PARTS = 0.1, 2**28, 8


def _single(block: Block, rows: Host) -> Block:
    """Return some rows in float32, each contiguous."""
    values = {
        role: matrix.astype(np.float32, order="C")[rows] for role, matrix in block.values.items()
    }
    return Block(values, block.weights[rows], block.rows[rows], block.groups[rows])


class Batches:
    """Splits a data set, by whole clusters, into held-out rows and a stream of the others."""

    def __init__(self, dataset: Dataset, seed: int) -> None:
        self._table, self._seed, sample = dataset.table, seed, dataset.sample
        session = self._table.session
        self._share = min(_HELD_OUT_SHARE, _MOST_HELD_OUT / len(sample))
        self.held_out = _single(sample, np.flatnonzero(self._is_held_out(sample)))
        if not _FEWEST_HELD_OUT <= len(self.held_out) <= len(sample) / 2:
            raise InputError("Neural features need a few hundred rows, in twenty clusters or more.")
        self._capacity = int(
            min(_MEMORY_SHARE * session.memory, _MOST_BYTES) / (4 * dataset.width + 24)
        )
        self._whole: list[Block] | None = None

    def _is_held_out(self, block: Block) -> Host:
        return uniform(block.groups, self._seed, Purpose.HELD_OUT) < self._share

    def _buffer(self, generator: np.random.Generator, wanted: int) -> list[Block]:
        if self._whole is not None:
            return self._whole
        order, blocks, rows = generator.permutation(self._table.part_count), [], 0
        # Real tables are sorted, so even a small table's worth of rows comes from several parts.
        fits = self._table.rows <= min(self._capacity, 4 * wanted)
        from_each_part = min(2 * wanted, self._capacity) / _MOST_PARTS
        share = 1.0 if fits else from_each_part * len(order) / self._table.rows
        for at, part in enumerate(order):
            if not fits and at >= _MOST_PARTS and rows >= min(wanted, self._capacity):
                break
            for block in self._table.blocks_of(part):
                chosen = ~self._is_held_out(block) & (generator.random(len(block)) < share)
                blocks.append(_single(block, np.flatnonzero(chosen)))
                rows += len(blocks[-1])
        self._whole = blocks if fits else None
        return blocks

    def round(self, number: int, steps: int, size: int) -> Iterator[Block]:
        """Yield the minibatches of one round, which depend only on the seed and on its number."""
        seed = [self._seed, number]
        blocks = self._buffer(np.random.default_rng([*seed, 0]), steps * size)
        generator, starts = np.random.default_rng([*seed, 1]), np.cumsum([0, *map(len, blocks)])
        for _ in range(steps):
            rows = np.sort(generator.choice(starts[-1], min(size, starts[-1]), replace=False))
            pieces = np.split(rows, np.searchsorted(rows, starts[1:-1]))
            chosen = [
                (block, own - start)
                for block, own, start in zip(blocks, pieces, starts, strict=False)
            ]
            values = {
                role: np.concatenate([b.values[role][at] for b, at in chosen])
                for role in blocks[0].values
            }
            yield replace(
                blocks[0],
                values=values,
                weights=np.concatenate([b.weights[at] for b, at in chosen]),
                rows=rows,
            )
