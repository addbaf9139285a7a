"""stable-baselines3 DQN on CartPole through `learn`: acting, replay and target updates."""

import torch
from stable_baselines3 import DQN
from stable_baselines3.common.logger import Logger
from support import flat

TOLERANCE = 1e-4


def run(device: str) -> dict[str, torch.Tensor]:
    # Exploration and replay sampling use NumPy; the networks are initialised on the CPU.
    model = DQN(
        "MlpPolicy",
        "CartPole-v1",
        learning_rate=3e-3,
        buffer_size=200,
        learning_starts=64,
        batch_size=32,
        train_freq=4,
        target_update_interval=8,
        tau=0.5,
        policy_kwargs={"optimizer_kwargs": {"eps": 1e-5}},
        seed=0,
        device=device,
    )
    assert model.device.type == torch.device(device).type
    model.set_logger(Logger(folder=None, output_formats=[]))
    initial = flat(model.q_net.parameters())
    model.learn(total_timesteps=88)

    with torch.no_grad():
        obs, _ = model.policy.obs_to_tensor(model.replay_buffer.observations[:32, 0])
        q_values = model.q_net(obs)
    weights = flat(model.q_net.parameters())
    return {
        "loss": torch.tensor(model.logger.name_to_value["train/loss"], dtype=torch.float32),
        "actions": torch.from_numpy(model.replay_buffer.actions[:88].flatten()),
        "q_values": q_values.cpu(),
        "target_weights": flat(model.q_net_target.parameters()),
        "weights": weights,
        "update": weights - initial,
    }
