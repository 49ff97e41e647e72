"""The parts of the checkpoints beside this file."""

import torch
from torch import Tensor, nn

import benchmark


class Gated(benchmark.Attention):
    def __init__(self, width: int, gate: bool = True) -> None:
        super().__init__(width)
        self.gate = nn.Linear(width, self.heads) if gate else None

    def output(self, y: Tensor, x: Tensor) -> Tensor:
        if self.gate is not None:
            y = y * self.gate(x).sigmoid().repeat_interleave(self.head_size, dim=-1)
        return super().output(y, x)


class MoE(nn.Module):
    def __init__(self, width: int, experts: int = 4) -> None:
        super().__init__()
        self.router = nn.Linear(width, experts)
        self.experts = nn.ModuleList(
            nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)) for _ in range(experts)
        )

    def forward(self, x: Tensor) -> Tensor:
        share, choice = self.router(x).softmax(-1).max(-1)
        y = torch.zeros_like(x)
        for index, expert in enumerate(self.experts):
            y[choice == index] = expert(x[choice == index]).to(y.dtype)
        return y * share[..., None]


class DyT(nn.Module):
    def __init__(self, width: int, alpha: float = 0.5) -> None:
        super().__init__()
        self.alpha, self.gain = nn.Parameter(torch.tensor(alpha)), nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        return self.gain * torch.tanh(self.alpha * x)


class Signum(torch.optim.Optimizer):
    def __init__(self, params: list[dict], lr: float, momentum: float = 0.9) -> None:
        super().__init__(params, {"lr": lr, "momentum": momentum})

    def step(self) -> None:
        for group in self.param_groups:
            for param in (param for param in group["params"] if param.grad is not None):
                mean = self.state[param].setdefault("mean", torch.zeros_like(param))
                mean.lerp_(param.grad, 1 - group["momentum"])
                param.mul_(1 - group["lr"] * group["weight_decay"]).sub_(mean.sign(), alpha=group["lr"])
