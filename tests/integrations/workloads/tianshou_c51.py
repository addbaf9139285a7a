"""tianshou 2.x C51 on CartPole: a dueling network, prioritised replay, 3-step returns."""

import gymnasium as gym
import numpy as np
import torch
from support import flat
from tianshou.algorithm import C51
from tianshou.algorithm.modelfree.c51 import C51Policy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Batch, PrioritizedReplayBuffer
from tianshou.utils.net.common import Net
from tianshou.utils.torch_utils import policy_within_training_step

TOLERANCE = 1e-4

ATOMS, TRANSITIONS = 51, 200


def random_play(env):
    rng = np.random.default_rng(0)
    buffer = PrioritizedReplayBuffer(TRANSITIONS, alpha=0.6, beta=0.4)
    obs, _ = env.reset(seed=0)
    for _ in range(TRANSITIONS):
        act = int(rng.integers(2))
        obs_next, rew, terminated, truncated, _ = env.step(act)
        buffer.add(
            Batch(
                obs=obs,
                act=act,
                rew=rew,
                terminated=terminated,
                truncated=truncated,
                obs_next=obs_next,
                info={},
            )
        )
        obs = env.reset()[0] if terminated or truncated else obs_next
    return buffer


def run(device: str) -> dict[str, torch.Tensor]:
    torch.manual_seed(0)
    np.random.seed(0)  # prioritised sampling draws from NumPy's global generator
    env = gym.make("CartPole-v1")
    buffer = random_play(env)
    net = Net(
        state_shape=4,
        action_shape=2,
        hidden_sizes=[64, 64],
        softmax=True,
        num_atoms=ATOMS,
        dueling_param=({}, {}),
    )
    initial = flat(net.parameters())
    policy = C51Policy(model=net, action_space=env.action_space, num_atoms=ATOMS)
    algorithm = C51(
        policy=policy,
        optim=AdamOptimizerFactory(lr=1e-2, eps=1.5e-4),
        gamma=0.9,
        n_step_return_horizon=3,
        target_update_freq=2,
    ).to(device)

    with policy_within_training_step(policy):
        losses = [algorithm.update(buffer, 32).loss for _ in range(5)]
    with torch.no_grad():
        decision = policy(Batch(obs=buffer.obs[:16], info={}))

    weights = flat(net.parameters())
    return {
        "losses": torch.tensor(losses),
        "priorities": torch.from_numpy(buffer.weight[np.arange(TRANSITIONS)]).float(),
        "distributions": decision.logits.cpu(),
        "actions": torch.as_tensor(decision.act),
        "weights": weights,
        "update": weights - initial,
    }
