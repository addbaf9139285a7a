import pytest
import torch
from support import assert_same, sample
from tensordict import TensorDict
from tensordict.nn import CudaGraphModule, TensorDictModule
from tiny import DEVICE
from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, TensorDictPrioritizedReplayBuffer
from torchrl.envs import DeviceCastTransform, GymEnv, SerialEnv, TransformedEnv


def test_a_tensordict_moves_both_ways_and_is_saved(tmp_path):
    host = TensorDict(a=sample(4, 2), nested=TensorDict(b=sample(4, dtype=torch.float64)), batch_size=[4])
    for moved in (host.to(DEVICE), host.to(DEVICE, non_blocking=True), host.consolidate().to(DEVICE)):
        assert moved["nested", "b"].is_vk
        assert (torch.stack([moved, moved])[1, 1:].to("cpu") == host[1:]).all()
    host.to(DEVICE).memmap(tmp_path)
    assert (TensorDict.load_memmap(tmp_path) == host).all()


ENVIRONMENTS = {
    "plain": lambda device: GymEnv("Pendulum-v1", device=device),
    "batched": lambda device: SerialEnv(2, lambda: GymEnv("Pendulum-v1"), device=device),
    "cast": lambda device: TransformedEnv(GymEnv("Pendulum-v1", device="cpu"), DeviceCastTransform(device)),
}


@pytest.mark.parametrize("environment", ENVIRONMENTS)
def test_a_collector_gathers_the_steps_of_the_cpu(environment):
    def collect(device):
        torch.manual_seed(0)
        policy = TensorDictModule(torch.nn.Linear(3, 1).to(device), ["observation"], ["action"])
        env = ENVIRONMENTS[environment](device)
        collector = Collector(env, policy, frames_per_batch=4, total_frames=4, device=device)
        collector.set_seed(0)
        collector.reset()
        (steps,) = collector
        return steps["action"], steps["next", "observation"], steps["next", "reward"]

    steps = collect(DEVICE)
    assert all(tensor.is_vk for tensor in steps)
    assert_same(steps, collect("cpu"))


def test_a_prioritized_buffer_samples_by_priority():
    storage = LazyTensorStorage(8, device=DEVICE)
    buffer = TensorDictPrioritizedReplayBuffer(alpha=1, beta=1, storage=storage, batch_size=16)
    indices = buffer.extend(TensorDict(a=torch.arange(4.0, device=DEVICE), batch_size=[4]))
    buffer.update_priority(indices, torch.tensor([0, 0, 1e6, 0], device=DEVICE))
    drawn = buffer.sample()["a"]
    assert drawn.is_vk and drawn.tolist() == [2] * 16


@pytest.mark.skipif(DEVICE != "cuda", reason="the wrapper exists only for CUDA")
def test_tensordicts_graph_wrapper_replays():
    doubled = CudaGraphModule(lambda x: x * 2)
    for step in range(5):
        assert doubled(torch.full((2,), float(step), device=DEVICE)).tolist() == [2 * step] * 2
