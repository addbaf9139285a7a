"""Libraries for reinforcement learning that need no adapter."""

import gymnasium
import tiny
import torch
from stable_baselines3 import PPO
from tianshou.algorithm import DQN
from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Collector, ReplayBuffer
from tianshou.utils.net.common import Net
from tianshou.utils.torch_utils import policy_within_training_step
from tiny import DEVICE


def test_stable_baselines3_trains_saves_and_loads(tmp_path):
    device = "auto" if tiny.REDIRECTED else DEVICE
    agent = PPO("MlpPolicy", "CartPole-v1", device=device, n_steps=16, batch_size=16, n_epochs=1, seed=0)
    before = tiny.weights(agent.policy)
    agent.learn(32).save(tmp_path / "agent")
    loaded = PPO.load(tmp_path / "agent", device=device).policy
    tiny.assert_on_vk(loaded)
    tiny.assert_changed(loaded, before)


def test_tianshou_trains():
    torch.manual_seed(0)
    env, buffer = gymnasium.make("CartPole-v1"), ReplayBuffer(100)
    net = Net(state_shape=4, action_shape=2, hidden_sizes=[8]).to(DEVICE)
    before = tiny.weights(net)
    policy = DiscreteQLearningPolicy(model=net, action_space=env.action_space, eps_training=0.1)
    algorithm = DQN(policy=policy, optim=AdamOptimizerFactory(lr=0.01), target_update_freq=2)
    with policy_within_training_step(policy):
        Collector(algorithm, env, buffer).collect(n_step=16, reset_before_collect=True)
        for _ in range(3):
            algorithm.update(buffer, sample_size=8)
    tiny.assert_on_vk(net)
    tiny.assert_changed(net, before)
