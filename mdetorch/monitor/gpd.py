"""The Generalized Probabilistic Descent optimiser."""

from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import ParamsT


class GPD(torch.optim.Optimizer):
    """Applies Λ ← Λ - ε(t) U ∇ℓ (Watanabe et al., eq. 4).

    The step size ε(t) = lr / (1 + t / half_life) meets the conditions of the descent theorem: its sum diverges, and the
    sum of its squares converges. U is `scale`, a positive number for each parameter group.
    """

    def __init__(self, params: ParamsT, lr: float, half_life: float, scale: float = 1.0) -> None:
        super().__init__(params, {"lr": lr, "half_life": half_life, "scale": scale, "t": 0})
        for group in self.param_groups:
            for name in ("lr", "half_life", "scale"):
                if not group[name] > 0:
                    raise ValueError(f"GPD requires a positive {name}, but got {group[name]}.")

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                step_size = group["lr"] / (1 + group["t"] / group["half_life"])
                for parameter in group["params"]:
                    if parameter.grad is not None:
                        parameter.sub_(parameter.grad, alpha=step_size * group["scale"])
                group["t"] += 1
        return loss
