"""Distributional DQN (C51) updates in float32, fed by float64 NumPy n-step returns.

The returns and importance weights reach the device as float64 and are cast there,
the order that fails on devices without float64.
"""

import copy

import numpy as np
import torch
from support import flat
from torch import nn

TOLERANCE = 1e-4

ACTIONS, ATOMS, BATCH, HORIZON = 3, 51, 32, 3
V_MIN, V_MAX, GAMMA = -10.0, 10.0, 0.97


def move_then_cast(array, device):
    assert array.dtype == np.float64
    return torch.from_numpy(array).to(device).type(torch.float32)


def distribution(net, obs):
    return net(obs).view(-1, ACTIONS, ATOMS).softmax(-1)


def run(device: str) -> dict[str, torch.Tensor]:
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    net = nn.Sequential(
        nn.Linear(6, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, ACTIONS * ATOMS)
    )
    initial = flat(net.parameters())
    net.to(device)
    target = copy.deepcopy(net).requires_grad_(False)
    optimizer = torch.optim.Adam(net.parameters(), lr=1e-2, eps=1.5e-4)
    support = torch.linspace(V_MIN, V_MAX, ATOMS).to(device)
    spacing = (V_MAX - V_MIN) / (ATOMS - 1)
    rows = np.arange(BATCH)

    losses, priorities = [], []
    for step in range(5):
        obs, obs_next = (move_then_cast(rng.normal(size=(BATCH, 6)), device) for _ in range(2))
        action = rng.integers(ACTIONS, size=BATCH)
        reward = rng.normal(size=(BATCH, HORIZON)) @ GAMMA ** np.arange(HORIZON)
        discount = GAMMA**HORIZON * (rng.random(BATCH) > 0.1)
        returns = reward[:, None] + discount[:, None] * support.cpu().numpy()
        returns = move_then_cast(returns, device)
        importance = move_then_cast(rng.uniform(0.3, 1.0, BATCH), device)

        with torch.no_grad():
            greedy = (distribution(net, obs_next) * support).sum(-1).argmax(1)
            mass = distribution(target, obs_next)[rows, greedy]
            position = (returns.clamp(V_MIN, V_MAX) - V_MIN) / spacing
            below = position.floor().long().clamp(max=ATOMS - 2)
            share = position - below
            projected = torch.zeros_like(mass)
            projected.scatter_add_(1, below, mass * (1 - share))
            projected.scatter_add_(1, below + 1, mass * share)

        chosen = distribution(net, obs)[rows, action]
        cross_entropy = -(projected * (chosen + 1e-8).log()).sum(1)
        loss = (importance * cross_entropy).mean()
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(net.parameters(), 10.0)
        optimizer.step()
        if step == 2:
            target.load_state_dict(net.state_dict())
        losses.append(loss.item())
        priorities.append(cross_entropy)

    weights = flat(net.parameters())
    return {
        "losses": torch.tensor(losses),
        "priorities": flat(priorities),
        "projected": projected.cpu(),
        "weights": weights,
        "update": weights - initial,
    }
