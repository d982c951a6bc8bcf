"""Logged transitions of two games, whose dynamics follow bsuite, and a policy to evaluate."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np

from scalekc.arrays import Host
from scalekc.simulate.design import Design

DISCOUNT = 0.99
# The chances of a uniform action: in the policy to evaluate, in the logs, and by a slip.
_TARGET_NOISE, _LOGGED_NOISE, _SLIP = 0.1, 0.3, 0.2
_ROWS, _COLUMNS = 10, 5
_LONGEST_DRIVE = 1000


def _chances(preferred: Host, noise: float) -> Host:
    return (1 - noise) * np.eye(3)[preferred] + noise / 3


def _blurred(actions: Host, noise: float, generator: np.random.Generator) -> Host:
    count = len(actions)
    return np.where(generator.random(count) < noise, generator.integers(3, size=count), actions)


def _towards(ball: Host, paddle: Host) -> Host:
    return 1 + np.sign(ball - paddle)


def _board(row: Any, ball: Host, paddle: Host) -> Host:
    board, each = np.zeros((len(ball), _ROWS * _COLUMNS), np.int8), np.arange(len(ball))
    board[each, row * _COLUMNS + ball] = board[each, (_ROWS - 1) * _COLUMNS + paddle] = 1
    return board


def catch_policy(states: Mapping[str, Host]) -> Host:
    """Return the chances of moving left, staying and moving right."""
    board = states["state"]
    ball, paddle = board.argmax(axis=1) % _COLUMNS, board[:, -_COLUMNS:].argmax(axis=1)
    return _chances(_towards(ball, paddle), _TARGET_NOISE)


def _catch(generator: np.random.Generator, rows: int) -> dict[str, Any]:
    ball = generator.integers(_COLUMNS, size=rows // (_ROWS - 1) + 1)
    paddle, steps = np.full(len(ball), _COLUMNS // 2), []
    for row in range(_ROWS - 1):
        action = _blurred(_towards(ball, paddle), _LOGGED_NOISE, generator)
        step = {"state": _board(row, ball, paddle), "action": action}
        paddle = np.clip(paddle + _blurred(action, _SLIP, generator) - 1, 0, _COLUMNS - 1)
        ends = np.full(len(ball), row == _ROWS - 2)
        reward = ends * np.where(ball == paddle, 1.0, -1.0)
        steps.append(step | {"reward": reward, "next": _board(row + 1, ball, paddle), "end": ends})
    return {name: np.concatenate(np.stack([s[name] for s in steps], 1))[:rows] for name in steps[0]}


def _catch_value(states: Mapping[str, Host]) -> Host:
    """Evaluate the policy exactly, backwards from the last row."""
    ball, paddle = np.indices((_COLUMNS, _COLUMNS))
    moves = (1 - _SLIP) * _chances(_towards(ball, paddle), _TARGET_NOISE) + _SLIP / 3
    landings = np.clip(paddle[..., None] + np.arange(-1, 2), 0, _COLUMNS - 1)
    value = np.where(ball == paddle, 1.0, -1.0) / DISCOUNT
    for _ in range(_ROWS - 1):
        value = DISCOUNT * np.sum(moves * value[ball[..., None], landings], axis=-1)
    return value[states["state"].argmax(axis=1), _COLUMNS // 2].mean(keepdims=True)


def _with_the_motion(state: Host) -> Host:
    return np.where(state[:, 1] < 0, 0, 2)


def car_policy(states: Mapping[str, Host]) -> Host:
    """Return the chances of pushing left, coasting and pushing right."""
    return _chances(_with_the_motion(states["state"]), _TARGET_NOISE)


def _parked(positions: Host) -> Host:
    return np.column_stack([positions, np.zeros((len(positions), 2))])


def _drive(
    state: Host, noise: float, generator: np.random.Generator, record: Callable[[dict], object]
) -> None:
    """Run one episode from each state, and record each step of those still going."""
    episode = np.arange(len(state))
    for time in range(1, _LONGEST_DRIVE + 1):
        action = _blurred(_with_the_motion(state), noise, generator)
        push = 0.001 * (_blurred(action, _SLIP, generator) - 1)
        speed = np.clip(state[:, 1] + push - 0.0025 * np.cos(3 * state[:, 0]), -0.07, 0.07)
        position = np.clip(state[:, 0] + speed, -1.2, 0.6)
        speed = np.where(position == -1.2, np.maximum(speed, 0), speed)
        after = np.column_stack([position, speed, np.full(len(state), time / _LONGEST_DRIVE)])
        ends = (position >= 0.5) | (time == _LONGEST_DRIVE)
        record({"episode": episode, "state": state, "action": action, "next": after, "end": ends})
        state, episode = after[~ends], episode[~ends]
        if not len(state):
            return


def _mountain_car(generator: np.random.Generator, rows: int) -> dict[str, Any]:
    steps: list[dict[str, Host]] = []
    starts = _parked(generator.uniform(-0.6, -0.4, rows // 100 + 1))  # each takes over 100 steps
    _drive(starts, _LOGGED_NOISE, generator, steps.append)
    data = {name: np.concatenate([step[name] for step in steps]) for name in steps[0]}
    order = np.argsort(data.pop("episode"), kind="stable")[:rows]
    return {name: column[order] for name, column in data.items()} | {"reward": -np.ones(rows)}


_CAR_STARTS = _parked(np.linspace(-0.6, -0.4, 201)[1::2])


@cache
def _car_value(rollouts: int = 200) -> float:
    going: list[int] = []
    starts = np.tile(_CAR_STARTS, (rollouts, 1))
    _drive(starts, _TARGET_NOISE, np.random.default_rng(0), lambda s: going.append(len(s["end"])))
    return -float(DISCOUNT ** np.arange(len(going)) @ going) / len(starts)


_ROLES = {
    "state": "state",
    "action": "action",
    "reward": "reward",
    "next_state": "next",
    "terminal": "end",
    "discount": DISCOUNT,
}

DESIGNS = {
    "catch": Design(
        "a paddle that must meet a falling ball, seen as 50 cells",
        _catch,
        _ROLES | {"policy": catch_policy},
        {"state": _board(0, np.arange(_COLUMNS), np.full(_COLUMNS, _COLUMNS // 2))},
        _catch_value,
        "PolicyValue",
        query="value",
    ),
    "mountain-car": Design(
        "a car that must rock its way out of a valley",
        _mountain_car,
        _ROLES | {"policy": car_policy},
        {"state": _CAR_STARTS},
        lambda starts: np.array([_car_value()]),
        "PolicyValue",
        query="value",
    ),
}
