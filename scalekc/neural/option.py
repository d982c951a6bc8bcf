"""The user's request for neural features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar

from scalekc.data.columns import suggestion
from scalekc.errors import InputError, require

_MOST_FEATURES = 64


@dataclass(frozen=True)
class Neural:
    """Features that networks learn, for images and other arrays on which fixed kernels fail.

    Each role has a network. The last layer is a ridge regression on the products of their
    outputs, solved in closed form: on each minibatch while training, and on all rows after it.

    Parameters
    ----------
    networks : mapping from role to torch.nn.Module, optional
        Each maps a float32 batch of standardised values to a (rows, features) matrix. An image
        keeps its shape. They are copied before training. By default, a small convolutional network
        for images, and a multilayer perceptron for columns.
    n_features : int, default 8
        The outputs of each default network.
    batch_size : int, optional
        By default 512, or 256 with images. It should be well above the last layer's size.
    learning_rate : float, default 0.005
        Adam's first step size. It falls whenever the held-out loss stops improving.
    max_steps : int, default 2000
        The most minibatches. Training stops sooner once the held-out loss has settled.
    n_fits : int, optional
        How many times to train and fit. Answers are the fits' mean, and their disagreement counts
        as error. By default 3 for instruments, proxies and policies, or if a role has over 32
        columns, as images do. Otherwise 1. `KernelRidge`, which gives no intervals, fits once.
    """

    networks: Mapping[str, Any] | None = None
    n_features: int = 8
    batch_size: int | None = None
    learning_rate: float = 0.005
    max_steps: int = 2000
    n_fits: int | None = None
    count: ClassVar[None] = None

    def check(self, roles: Sequence[str]) -> None:
        """Refuse settings that cannot work."""
        torch = require("torch", "neural")
        limits = {
            "n_features": (1, _MOST_FEATURES),
            "batch_size": (32, 2**16),
            "max_steps": (1, 10**9),
            "n_fits": (1, 100),
        }
        for name, (least, most) in limits.items():
            value = getattr(self, name)
            is_default = value is None and name in ("batch_size", "n_fits")
            if not (is_default or (isinstance(value, Integral) and least <= int(value) <= most)):
                raise InputError(f"{name} must be from {least} to {most:,}, not {value!r}.")
        if not (isinstance(self.learning_rate, Real) and self.learning_rate > 0):
            raise InputError(f"learning_rate must be positive, not {self.learning_rate!r}.")
        if not isinstance(self.networks, Mapping | None):
            raise InputError("networks must map each role's name to a torch.nn.Module.")
        for role, module in (self.networks or {}).items():
            if role not in roles:
                raise InputError(f"networks names no role {role!r}. {suggestion(str(role), roles)}")
            if not isinstance(module, torch.nn.Module):
                raise InputError(f"The network for {role} must be a torch.nn.Module.")
