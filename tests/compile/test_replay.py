"""mode="reduce-overhead"."""

import copy
import gc

import pytest
import torch
from support import assert_same, sample, slow_but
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
            for x in (sample(rows, 3, seed=seed).to("vk") for rows in (7, 2)):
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


def reserved_mebibytes():
    gc.collect()
    torch.vk.empty_cache()
    return torch.vk.memory_reserved() >> 20


@pytest.mark.parametrize("order", slow_but([sorted, reversed], sorted))
def test_memory_follows_the_largest_input(replays, order):
    before = reserved_mebibytes()
    compiled = torch.compile(lambda x: x * 2 + 1, mode="reduce-overhead", dynamic=True)
    for size in order(range(2**21, 2**21 + 20 * 2**15, 2**15)):
        for number in range(3):
            assert compiled(torch.full((size,), float(number), device="vk"))[-1] == 2 * number + 1
    assert len(replays) == 40
    assert reserved_mebibytes() - before <= 64  # all the sizes together would take 370


def test_memory_goes_with_the_model(replays):
    before = reserved_mebibytes()
    model = nn.Embedding(1 << 20, 16, device="vk")
    compiled = reduced(model)
    with torch.no_grad():
        for _ in range(3):
            compiled(torch.zeros(4, dtype=torch.long, device="vk"))
    assert replays
    del model, compiled
    assert reserved_mebibytes() - before < 32


def test_a_strided_view_reaches_the_gaps_of_its_argument():
    def function(x):
        x.as_strided((2,), (4,)).add_(1)
        return x * 2

    def reading(x):
        whole = x.as_strided((6,), (1,)) + 1
        x.mul_(2)
        return whole

    for work in (function, reading):
        compiled = reduced(work)
        for ours, eager in [[sample(8, seed=seed).to("vk") for _ in range(2)] for seed in range(4)]:
            assert_same((compiled(ours[::2]), ours), (work(eager[::2]), eager))


@pytest.mark.parametrize("prepare", [lambda it: it, torch.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("pinned", [False, True])
def test_a_replay_refuses_a_cpu_number_that_has_changed(prepare, pinned):
    rate, x = torch.ones((), pin_memory=pinned), torch.ones(3, device="vk")
    scale, graph = prepare(lambda x, rate: x * rate), torch.vk.Graph()
    scale(x, rate)
    with torch.vk.graph(graph):
        scaled = scale(x, rate)
    graph.replay()
    assert scaled.tolist() == [1, 1, 1]
    rate.fill_(2)
    with pytest.raises(RuntimeError, match="CPU tensor that has changed"):
        graph.replay()


def test_a_generator_that_is_cloned_in_a_capture_draws_as_in_eager_mode():
    def draw(generator):
        torch.rand(3, device="vk", generator=generator)
        twin = generator.clone_state()
        return [torch.rand(3, device="vk", generator=it) for it in (generator, twin, twin)]

    eager, captured = (torch.Generator("vk").manual_seed(5) for _ in range(2))
    graph = torch.vk.Graph()
    with torch.vk.graph(graph):
        drawn = draw(captured)
    for _ in range(2):
        graph.replay()
        assert_same(drawn, draw(eager), exact=True)
