"""Designs whose treatment is a 64 × 64 picture of a heart, after those built on dSprites."""

from functools import cache
from typing import Any

import numpy as np

from scalekc.arrays import Host
from scalekc.simulate.design import Design

SIDE, POSITIONS, SCALES, TURNS = 64, 32, 6, 40
_BLOCK_ROWS = 2000
_PROJECTION = np.random.default_rng(64).random((SIDE * SIDE, 10), np.float32)
_PIXELS = np.arange(SIDE)


@cache
def _stamps() -> Host:
    """Return a heart of each scale and orientation, on a square half as wide as a picture."""
    down, across = np.indices((POSITIONS, POSITIONS)) - (POSITIONS - 1) / 2
    angle = np.linspace(0, 2 * np.pi, TURNS, endpoint=False)[:, None, None]
    radius = np.linspace(5, 10, SCALES)[:, None, None, None]
    x = (across * np.cos(angle) + down * np.sin(angle)) / radius
    y = (across * np.sin(angle) - down * np.cos(angle)) / radius + 0.25
    return (x * x + y * y - 1) ** 3 <= x * x * y**3


def render(scale: Any, turn: Any, across: Any, down: Any, generator: Any = None) -> Host:
    """Draw one heart for each set of indices, with pixel noise if given a generator."""
    scale, turn, across, down = (
        np.ravel(own) for own in np.broadcast_arrays(scale, turn, across, down)
    )
    shape = len(scale), SIDE, SIDE
    images = (
        0.1 * generator.standard_normal(shape, np.float32)
        if generator
        else np.zeros(shape, np.float32)
    )
    for image, stamp, left, top in zip(images, _stamps()[scale, turn], across, down, strict=True):
        image[top : top + POSITIONS, left : left + POSITIONS] += stamp
    return images


def _placed(points: Host, generator: Any = None) -> Host:
    """Draw the smallest upright heart at points of the square from −1.5 to 1.5."""
    across, down = (
        np.clip(np.rint((points + 1.5) / 3 * (POSITIONS - 1)), 0, POSITIONS - 1).astype(int).T
    )
    return render(0, 0, across, down, generator)


def _moment(images: Host) -> Host:
    return images @ _PIXELS @ _PIXELS / SIDE**2


def _back_door(generator: np.random.Generator, rows: int) -> dict[str, Any]:
    radius, angle = generator.random(rows), generator.uniform(0, 2 * np.pi, rows)
    x = radius[:, None] * np.c_[np.cos(angle), np.sin(angle)] + 0.3 * generator.normal(
        size=(rows, 2)
    )
    a = _placed(x, generator)
    y = _moment(a) ** 2 / 100 + 4 * (radius - 0.5) + 0.5 * generator.normal(size=rows)
    return {"a": a, "x": x, "y": y}


def _front_door(generator: np.random.Generator, rows: int) -> dict[str, Any]:
    hidden, noise = generator.uniform(-1.5, 1.5, (rows, 2)), generator.normal(size=(2, rows))
    a = _placed(hidden, generator)
    m = _moment(a) + 0.2 * noise[0]
    return {"a": a, "m": m, "y": m**2 / 100 + 5 * hidden.sum(axis=1) + 0.5 * noise[1]}


def _varied(generator: np.random.Generator, rows: int) -> tuple[Host, Host, Host]:
    """Return pictures, the three indices that are observed, and the height, which is not."""
    *seen, down = (
        generator.integers(count, size=rows) for count in (SCALES, TURNS, POSITIONS, POSITIONS)
    )
    return render(seen[0], seen[1], seen[2], down, generator), np.column_stack(seen), down


def _projected(images: Host) -> Host:
    return (np.square(images.reshape(len(images), -1) @ _PROJECTION).sum(axis=1) / 10 - 5000) / 1000


def _instrumented(generator: np.random.Generator, rows: int) -> dict[str, Any]:
    a, z, down = _varied(generator, rows)
    return {"a": a, "z": z, "y": _projected(a) + down - 16 + 0.5 * generator.normal(size=rows)}


def _off_centre(images: Host) -> Host:
    return (np.square(images.sum(axis=1) @ np.abs(32 - _PIXELS) / 32) - 3000) / 500


def _proxied(generator: np.random.Generator, rows: int) -> dict[str, Any]:
    a, z, down = _varied(generator, rows)
    y = _off_centre(a) * (down - 15.5) ** 2 / 85.25 + 0.5 * generator.normal(size=rows)
    return {"a": a, "z": z, "w": render(3, 0, 16, down, generator), "y": y}


def _square(values: Any) -> Host:
    return np.dstack(np.meshgrid(values, values)).reshape(-1, 2)


def _test_pictures() -> Host:
    places = np.arange(0, 31, 5)
    return render(*np.meshgrid([0, 3, 5], [0, 10, 20, 30], places, places))


_ROLES = {"treatment": "a", "outcome": "y"}
_RECEIVED = np.array([[0.3, 0.3]])

DESIGNS = {
    "image-back-door": Design(
        "a picture whose place a confounder all but fixes",
        _back_door,
        _ROLES | {"covariates": "x"},
        lambda: render(0, 0, *_square([0, 15, 31]).T),
        lambda a: _moment(a) ** 2 / 100,
        block_rows=_BLOCK_ROWS,
    ),
    "image-front-door": Design(
        "a picture that acts through one number, among those shown one picture",
        _front_door,
        _ROLES | {"mediators": "m"},
        lambda: _placed(_square(np.linspace(-1, 1, 11))),
        # The received picture's place rounds to index 19, whose mean is 0.3387.
        lambda a: (_moment(a) ** 2 + 0.04) / 100 + 10 * (19 * 3 / 31 - 1.5),
        "FrontDoor",
        keywords={"received": _placed(_RECEIVED)},
        block_rows=_BLOCK_ROWS,
    ),
    "image-iv": Design(
        "a picture whose height is confounded, and whose other traits are instruments",
        _instrumented,
        _ROLES | {"instruments": "z"},
        _test_pictures,
        lambda a: _projected(a) - 0.5,
        "InstrumentalResponse",
        block_rows=_BLOCK_ROWS,
    ),
    "image-proxy": Design(
        "the same pictures, with a second picture as a proxy for the height",
        _proxied,
        _ROLES | {"treatment_proxies": "z", "outcome_proxies": "w"},
        _test_pictures,
        _off_centre,
        "ProxyResponse",
        block_rows=_BLOCK_ROWS,
    ),
}
