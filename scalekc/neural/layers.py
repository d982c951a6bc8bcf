"""The default networks."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from scalekc.data.columns import is_image

Shapes = Sequence[tuple[int, ...]]
_HIDDEN, _CHANNELS, _MAP_SIDE = 64, 32, 16


def perceptron(inputs: int, outputs: int) -> Any:
    """Return two hidden layers, and a linear one, which no input can switch off."""
    sizes = (inputs, _HIDDEN), (_HIDDEN, _HIDDEN)
    hidden = [layer for size in sizes for layer in (nn.Linear(*size), nn.SiLU())]
    return nn.Sequential(*hidden, nn.Linear(_HIDDEN, outputs))


class Convolutional(nn.Module):
    """Sums what it finds over an image, having told each patch where it lies."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.has_channels_last = len(shape) == 3 and shape[2] < shape[0]
        shape = (shape[2], *shape[:2]) if self.has_channels_last else (1, *shape)[-3:]
        patch = [max(1, side // _MAP_SIDE) for side in shape[1:]]
        self.shape, half = shape, _CHANNELS // 2
        self.patches = nn.Conv2d(shape[0], half // 2, patch, patch)
        self.local = nn.Conv2d(half // 2, half, 3, stride=2, padding=1)
        self.placed = nn.Linear(3 * half, _CHANNELS)

    def forward(self, images: Any) -> Any:
        """Return one row for each image."""
        images = images.permute(0, 3, 1, 2) if self.has_channels_last else images
        found = self.patches(images.reshape(-1, *self.shape))
        found = nn.functional.silu(self.local(found)).permute(0, 2, 3, 1)
        down, across = (torch.linspace(-1, 1, side).to(found) for side in found.shape[1:3])
        placed = torch.cat([found, found * down[:, None, None], found * across[:, None]], dim=-1)
        return nn.functional.silu(self.placed(placed)).mean(dim=(1, 2))


class Standard(nn.Module):
    """A perceptron on a role's columns, and on a summary of each of its images."""

    def __init__(self, shapes: Shapes, outputs: int) -> None:
        super().__init__()
        self.shapes = shapes
        self.readers = nn.ModuleList(
            nn.Sequential(Convolutional(shape), nn.BatchNorm1d(_CHANNELS))
            if is_image(shape)
            else nn.Flatten()
            for shape in shapes
        )
        inputs = sum(_CHANNELS if is_image(shape) else math.prod(shape) for shape in shapes)
        self.head = perceptron(inputs, outputs)

    def forward(self, rows: Any) -> Any:
        """Return the features of flat rows."""
        pieces = rows.split([math.prod(shape) for shape in self.shapes], dim=1)
        parts = zip(self.readers, pieces, self.shapes, strict=True)
        return self.head(
            torch.cat([read(own.unflatten(1, shape)) for read, own, shape in parts], 1)
        )


class Given(nn.Module):
    """The user's network, to which a role of one array comes in that array's shape."""

    def __init__(self, shapes: Shapes, module: Any) -> None:
        super().__init__()
        self.shape, self.module = shapes[0] if len(shapes) == 1 else (-1,), module

    def forward(self, rows: Any) -> Any:
        """Return the features of flat rows."""
        return self.module(rows.unflatten(1, self.shape)).reshape(len(rows), -1)
