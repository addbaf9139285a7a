"""A distributional DQN (C51) learns CartPole on "vk".

Its n-step returns are float64 NumPy arrays that reach the device before they are cast, which is the
order that fails on other backends for GPUs without float64.
"""

import argparse
import copy
from collections import deque

import gymnasium as gym
import numpy as np
import torch
from torch import nn
from tqdm import trange

import torch_vk  # noqa: F401

ACTIONS, ATOMS, HIDDEN, BATCH = 2, 51, 64, 64
GAMMA, HORIZON, HIGHEST_RETURN = 0.99, 5, 100.0
SUPPORT = np.linspace(0, HIGHEST_RETURN, ATOMS)
WARM_UP, STEPS_PER_UPDATE, UPDATES_PER_TARGET, STEPS_PER_EVALUATION = 500, 4, 25, 1000


class Agent:
    def __init__(self, device: str) -> None:
        self.device = device
        self.network = nn.Sequential(
            nn.Linear(4, HIDDEN),
            nn.ReLU(),
            nn.Linear(HIDDEN, HIDDEN),
            nn.ReLU(),
            nn.Linear(HIDDEN, ACTIONS * ATOMS),
            nn.Unflatten(-1, (ACTIONS, ATOMS)),
        ).to(device)
        self.target = copy.deepcopy(self.network).requires_grad_(False)
        self.optimizer = torch.optim.Adam(self.network.parameters(), lr=3e-3, eps=1e-4)
        self.support = self.move(SUPPORT)
        self.updates = 0

    def move(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(self.device).float()

    @torch.no_grad()
    def greedy(self, observations: torch.Tensor) -> torch.Tensor:
        return (self.network(observations).softmax(-1) * self.support).sum(-1).argmax(-1)

    def act(self, observations: np.ndarray) -> np.ndarray:
        return self.greedy(self.move(observations)).cpu().numpy()

    @torch.no_grad()
    def projected(self, returns: torch.Tensor, following: torch.Tensor) -> torch.Tensor:
        """The target network's distribution, shifted to `returns` and spread back onto the support."""
        rows = torch.arange(len(returns), device=self.device)
        mass = self.target(following)[rows, self.greedy(following)].softmax(-1)
        position = returns.clamp(0, HIGHEST_RETURN) * ((ATOMS - 1) / HIGHEST_RETURN)
        below = position.floor().long().clamp(max=ATOMS - 2)
        share = position - below
        spread = torch.zeros_like(mass).scatter_add_(1, below, mass * (1 - share))
        return spread.scatter_add_(1, below + 1, mass * share)

    def learn(self, batch: list[np.ndarray]) -> torch.Tensor:
        observations, actions, rewards, discounts, following = batch
        returns = self.move(rewards[:, None] + discounts[:, None] * SUPPORT)
        wanted = self.projected(returns, self.move(following))
        logits = self.network(self.move(observations))[np.arange(len(actions)), actions]
        loss = -(wanted * logits.log_softmax(-1)).sum(-1).mean()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.updates += 1
        if self.updates % UPDATES_PER_TARGET == 0:
            self.target.load_state_dict(self.network.state_dict())
        return loss.detach()


def evaluate(agent: Agent, seed: int, episodes: int = 10) -> float:
    environments = gym.make_vec("CartPole-v1", episodes, vectorization_mode="sync")
    observations, _ = environments.reset(seed=seed)
    totals = np.zeros(episodes)
    running: np.ndarray = np.ones(episodes, dtype=bool)
    while running.any():
        observations, rewards, terminated, truncated, _ = environments.step(agent.act(observations))
        totals += rewards * running
        running &= ~(terminated | truncated)
    return float(totals.mean())


def train(agent: Agent, steps: int, seed: int, goal: float) -> None:
    rng = np.random.default_rng(seed)
    environment = gym.make("CartPole-v1")
    observation, _ = environment.reset(seed=seed)
    replay: list[tuple] = []
    recent: deque[tuple] = deque()

    progress = trange(1, steps + 1, unit="step")
    for step in progress:
        explores = step < WARM_UP or rng.random() < max(0.05, 1 - step / 2000)
        action = rng.integers(ACTIONS) if explores else agent.act(observation[None])[0]
        following, reward, terminated, truncated, _ = environment.step(action)
        recent.append((observation, action, reward))
        while len(recent) == HORIZON or (recent and (terminated or truncated)):
            earned = sum(GAMMA**age * each for age, (_, _, each) in enumerate(recent))
            discount = 0.0 if terminated else GAMMA ** len(recent)
            replay.append((*recent.popleft()[:2], earned, discount, following))
        observation = environment.reset()[0] if terminated or truncated else following

        if step >= WARM_UP and step % STEPS_PER_UPDATE == 0:
            chosen = [replay[i] for i in rng.integers(len(replay), size=BATCH)]
            agent.learn([np.array(column) for column in zip(*chosen, strict=True)])
        if step % STEPS_PER_EVALUATION == 0:
            reached = evaluate(agent, seed + step)
            progress.set_postfix(reward=reached)
            if reached >= goal:
                break


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="vk")
    parser.add_argument("--steps", type=int, default=20_000, help="the most environment steps")
    parser.add_argument("--goal", type=float, default=250, help="stop once an evaluation reaches this")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    torch.manual_seed(arguments.seed)
    if torch.device(arguments.device).type == "vk":
        hardware = torch.vk.get_device_capability(arguments.device)
        print(
            f"{hardware['name']}; float64 is {'emulated' if 'float64' in hardware['emulated'] else 'native'}"
        )
    agent = Agent(arguments.device)
    train(agent, arguments.steps, arguments.seed, arguments.goal)
    print(f"Mean evaluation reward over 20 new episodes: {evaluate(agent, arguments.seed + 10**6, 20):.1f}")
    print(f"CPU fallbacks: {sum(torch.vk.cpu_fallbacks().values())}")


if __name__ == "__main__":
    main()
