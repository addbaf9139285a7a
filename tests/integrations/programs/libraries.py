"""Trains a tiny model with the library that is named, as its documentation would on a machine with CUDA."""

import sys
import tempfile

import torch


def stable_baselines3(folder):
    from stable_baselines3 import PPO

    model = PPO("MlpPolicy", "CartPole-v1", device="auto", n_steps=16, batch_size=16, n_epochs=1, seed=0)
    yield model.policy
    model.learn(32).save(f"{folder}/agent")
    yield PPO.load(f"{folder}/agent").policy


def tianshou(folder):
    import gymnasium
    from tianshou.algorithm import DQN
    from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
    from tianshou.algorithm.optim import AdamOptimizerFactory
    from tianshou.data import Collector, ReplayBuffer
    from tianshou.utils.net.common import Net
    from tianshou.utils.torch_utils import policy_within_training_step

    env = gymnasium.make("CartPole-v1")
    net = Net(state_shape=4, action_shape=2, hidden_sizes=[8]).to(
        "cuda" if torch.cuda.is_available() else "cpu"
    )
    yield net
    policy = DiscreteQLearningPolicy(model=net, action_space=env.action_space, eps_training=0.1)
    algorithm = DQN(policy=policy, optim=AdamOptimizerFactory(lr=0.01), target_update_freq=2)
    buffer = ReplayBuffer(100)
    with policy_within_training_step(policy):
        Collector(algorithm, env, buffer).collect(n_step=16, reset_before_collect=True)
        for _ in range(3):
            algorithm.update(buffer, sample_size=8)
    yield net


def transformers(folder, **precision):
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

    config = GPT2Config(
        vocab_size=32, n_positions=8, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0
    )
    model = GPT2LMHeadModel(config)
    yield model
    data = [{"input_ids": row, "labels": row} for row in torch.randint(32, (12, 8))]
    options = {"max_steps": 3, "save_steps": 2, "per_device_train_batch_size": 4, "report_to": []}
    trainer = Trainer(model, TrainingArguments(folder, **options, **precision), train_dataset=data)
    trainer.train()
    trainer.train(resume_from_checkpoint=f"{folder}/checkpoint-2")
    yield model


def transformers_in_float16(folder):
    return transformers(folder, fp16=True)


def lightning(folder):
    import lightning

    class Regression(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 4)

        def training_step(self, batch):
            output = self.layer(batch)
            assert output.is_vk and output.dtype == torch.bfloat16
            loss = torch.nn.functional.mse_loss(output, batch)
            self.log("loss", loss)
            return loss

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    model = Regression()
    yield model
    trainer = lightning.Trainer(max_steps=3, precision="bf16-mixed", default_root_dir=folder, logger=False)
    trainer.fit(model, torch.utils.data.DataLoader(torch.randn(12, 4), batch_size=4))
    yield Regression.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)


torch.manual_seed(0)
with tempfile.TemporaryDirectory() as folder:
    stages = globals()[sys.argv[1]](folder)
    untrained = [weight.detach().to("cpu", copy=True) for weight in next(stages).parameters()]
    trained = list(next(stages).parameters())
assert all(weight.is_vk and weight.isfinite().all() for weight in trained)
assert not all(torch.equal(new.cpu(), old) for new, old in zip(trained, untrained, strict=True))
