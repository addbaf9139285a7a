"""A neural ODE in float64: torchdiffeq's adaptive dopri5 with direct and adjoint gradients."""

import torch
from support import flat
from torch import nn
from torchdiffeq import odeint, odeint_adjoint

TOLERANCE = 1e-9

SOLVER = {"method": "dopri5", "rtol": 1e-7, "atol": 1e-9}


class Field(nn.Module):
    """A damped pendulum plus a learned correction."""

    def __init__(self):
        super().__init__()
        self.correction = nn.Sequential(nn.Linear(2, 16), nn.Tanh(), nn.Linear(16, 2))

    def forward(self, t, state):
        angle, speed = state.unbind(-1)
        physics = torch.stack([speed, -angle.sin() - 0.1 * speed + 0.2 * t.cos()], -1)
        return physics + 0.3 * self.correction(state)


def run(device: str) -> dict[str, torch.Tensor]:
    torch.manual_seed(0)
    field = Field().double().to(device)
    start = torch.randn(6, 2, dtype=torch.float64)
    times = torch.linspace(0, 1.5, 4, dtype=torch.float64)
    wanted = (start * (-times).exp()[:, None, None]).to(device)
    start, times = start.to(device), times.to(device)

    optimizer = torch.optim.RMSprop(field.parameters(), lr=1e-2)
    losses, gradients = [], []
    for solve in (odeint, odeint_adjoint):
        optimizer.zero_grad()
        path = solve(field, start, times, **SOLVER)
        loss = nn.functional.mse_loss(path, wanted)
        loss.backward()
        gradients.append(flat(p.grad for p in field.parameters()))
        optimizer.step()
        losses.append(loss)

    return {
        "losses": flat(losses),
        "path": path.detach().cpu(),
        "direct_gradient": gradients[0],
        "adjoint_gradient": gradients[1],
        "weights": flat(field.parameters()),
    }
