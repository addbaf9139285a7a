"""mode="reduce-overhead"."""

import copy

import pytest
import torch
from support import assert_same, sample
from torch import nn

pytestmark = pytest.mark.once


@pytest.fixture
def replays(monkeypatch):
    made = []
    original = torch.vk.Graph.replay
    monkeypatch.setattr(torch.vk.Graph, "replay", lambda graph: made.append(original(graph)))
    return made


def reduced(function):
    return torch.compile(function, mode="reduce-overhead")


def test_training_replays_both_passes(replays):
    start = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Dropout(), nn.Linear(6, 2)).to("vk")

    def train(prepare):
        torch.manual_seed(0)
        model = copy.deepcopy(start)
        call, optimizer = prepare(model), torch.optim.SGD(model.parameters(), 0.1)
        for seed in range(4):
            optimizer.zero_grad()
            sum(call(sample(5, 4, seed=seed + half).to("vk")).square().mean() for half in (0, 9)).backward()
            optimizer.step()
        return list(model.state_dict().values())

    assert_same(train(reduced), train(lambda model: model))
    assert len(replays) == 2 * (8 - 1)


def test_results_outlive_later_calls_and_moving_arguments_are_updated(replays):
    def function(x, count):
        y = x * count.add_(1)
        return y, y.t(), x[1]

    def results(call):
        counts = [torch.zeros(1, device="vk") for _ in range(2)]
        inputs = [sample(1, 3, seed=seed).to("vk").expand(2, 3) for seed in range(6)]
        return [call(x, counts[seed // 3]) for seed, x in enumerate(inputs)], counts

    assert_same(results(reduced(function)), results(function), exact=True)
    assert len(replays) == 5


def test_each_size_and_each_set_of_parameters_has_its_recording(replays):
    layers = [nn.Linear(3, 3).to("vk").requires_grad_(False) for _ in range(2)]
    compiled = torch.compile(lambda layer, x: layer(x).relu(), mode="reduce-overhead", dynamic=True)
    for seed in range(3):
        for layer in layers:
            for x in (sample(rows, 3, seed=seed).to("vk") for rows in (2, 7)):
                assert_same(compiled(layer, x), layer(x).relu())
    assert len(replays) == 8


@pytest.mark.parametrize(
    "function",
    [lambda x, host: x * host, lambda x, host: torch.linalg.inv(x) * 2],
    ids=["host_tensor", "read"],
)
def test_what_cannot_be_replayed_runs_directly(replays, function):
    compiled = reduced(function)
    for seed in range(3):
        arguments = sample(2, 2, seed=seed).to("vk"), sample(seed=seed)
        assert_same(compiled(*arguments), function(*arguments))
    assert not replays
