"""Arguments that several commands share."""

import argparse


def whole_number(text: str) -> int:
    """Read a count such as ``250000``, ``250_000`` or ``1e6``."""
    number = float(text)
    if not (number.is_integer() and 0 <= number <= 1e13):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 to 1e13")
    return int(number)


def add_size_and_seed(parser: argparse.ArgumentParser) -> None:
    """Add the options of a simulation."""
    parser.add_argument("--rows", type=whole_number, default=1_000_000, help="default: 1e6")
    parser.add_argument("--seed", type=whole_number, default=0, help="default: 0")
