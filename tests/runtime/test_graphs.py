"""Capturing work and replaying it."""

import copy
import gc
import threading

import pytest
import torch
import torch.nn.functional as F
from support import assert_same, sample
from torch import nn
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.once


def captured(work, **options):
    graph = torch.vk.Graph()
    with torch.vk.graph(graph, **options):
        result = work()
    return graph, result


def test_a_capture_runs_nothing_and_a_replay_reads_todays_data():
    x, total = torch.ones(3, device="vk"), torch.zeros(3, device="vk")
    graph, y = captured(lambda: (total.add_(x * 2).clone(), torch.vk.is_current_stream_capturing()))
    assert total.tolist() == [0, 0, 0]
    assert (y[1], torch.vk.is_current_stream_capturing()) == (True, False)
    graph.replay()
    x.fill_(5)
    graph.replay()
    assert y[0].tolist() == [12, 12, 12]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, x):
        y = checkpoint(lambda it: F.dropout(self.first(it), 0.2), x, use_reentrant=False)
        return self.last(F.scaled_dot_product_attention(y, y, y, dropout_p=0.3))


@pytest.mark.parametrize("fused", [False, True])
def test_a_whole_training_step_draws_and_learns_as_in_eager_mode(fused):
    def train(replays):
        torch.manual_seed(0)
        model, x = Block().to("vk"), sample(2, 2, 5, 8).to("vk")
        optimizer = torch.optim.AdamW(model.parameters(), capturable=True, fused=fused)

        def step():
            optimizer.zero_grad()
            model(x).square().mean().backward()
            optimizer.step()

        step()
        next_step = captured(step)[0].replay if replays else step
        for _ in range(3):
            x.add_(torch.rand_like(x))
            next_step()
        return list(model.parameters()), torch.vk.get_rng_state()

    assert_same(train(replays=True), train(replays=False), exact=True)


def test_generators_of_ones_own_and_seeding_within_a_capture():
    def draws(replays):
        own = torch.Generator("vk").manual_seed(1)

        def work():
            first = torch.rand(4, device="vk", generator=own)
            torch.vk.manual_seed(7)
            return torch.cat([first, torch.rand(4, device="vk")])

        graph, out = captured(work) if replays else (None, None)
        results = [(graph.replay(), out.clone())[1] if replays else work() for _ in range(2)]
        return results, torch.rand(2, device="vk"), own.get_state()

    assert_same(draws(replays=True), draws(replays=False), exact=True)


def test_no_allocation_touches_a_graphs_memory():
    constant = torch.full((300_000,), 3.0, device="vk")
    graph, out = captured(lambda it=constant: torch.fft.rfft(((it + 1) * 2)[:1024]).real[0] + it[-1])
    del constant
    torch.vk.empty_cache()
    others = [torch.full((size,), -1.0, device="vk") for size in (1, 1024, 300_000) for _ in range(8)]
    graph.replay()
    assert out.item() == 8 * 1024 + 3
    assert all(it.eq(-1).all() for it in others)


def test_graphs_share_a_pool_which_goes_with_the_last():
    def reserved():
        gc.collect()
        torch.vk.empty_cache()
        return torch.vk.memory_reserved()

    x = torch.ones(4 << 20, device="vk")
    before = reserved()
    first, _ = captured(lambda: (x * 2).sum())
    with_one = reserved()
    second, total = captured(lambda: (x * 3).sum(), pool=first.pool())
    assert reserved() == with_one >= before + x.nbytes
    first.reset()
    second.replay()
    assert total.item() == 3 * x.numel()
    del second, total, _
    assert reserved() == before


def step_of(kind):
    weight = torch.ones(2, device="vk", requires_grad=True)
    weight.grad = torch.ones_like(weight)
    optimizer = kind([weight])
    optimizer.step()
    return optimizer.step


@pytest.mark.parametrize(
    ("prepare", "named"),
    [
        (lambda x: x.sum().item, "aten::item reads"),
        (lambda x: x.nonzero, "aten::nonzero reads"),
        (lambda x: x.cpu, "aten::to reads"),
        (lambda x: torch.vk.synchronize, "waits for the device"),
        (lambda x: torch.vk.Event(enable_timing=True).record, "timed event"),
        (lambda x: lambda: torch._C._nn.mkldnn_linear(x, x), "mkldnn_linear falls back"),
        (lambda x: step_of(torch.optim.Adam), "Adam without capturable"),
        (lambda x: step_of(torch.optim.Adafactor), "Adafactor without capturable"),
    ],
)
def test_what_cannot_be_captured_is_named_and_spoils_only_the_graph(prepare, named):
    x, graph = torch.ones(2, device="vk"), torch.vk.Graph()
    work = prepare(x)
    with pytest.raises(RuntimeError, match=named), torch.vk.graph(graph):
        work()
    with pytest.raises(RuntimeError, match="capture failed"):
        graph.replay()
    assert (x + 1).tolist() == [2, 2]


def test_uploads_follow_pinned_tensors_and_refuse_changed_others():
    pinned, plain = torch.ones(4).pin_memory(), torch.ones(2)
    graph, out = captured(lambda: pinned[::2].to("vk", torch.float64) + plain.to("vk"))
    pinned.fill_(5)
    graph.replay()
    assert out.tolist() == [6, 6]
    plain.zero_()
    with pytest.raises(RuntimeError, match="changed since the capture"):
        graph.replay()


def test_other_threads_run_on_during_a_capture():
    found = []
    thread = threading.Thread(target=lambda: found.append(torch.ones(3, device="vk").sum().item()))
    captured(lambda: (thread.start(), thread.join()))
    assert found == [3]


def test_a_bad_index_raises_after_the_replay_that_met_it():
    x, index = torch.arange(3, device="vk"), torch.tensor([9], device="vk")
    graph, out = captured(lambda: x[index] + 1)
    graph.replay()
    with pytest.raises(IndexError):
        out.item()
    index.fill_(1)
    graph.replay()
    assert out.item() == 2


def test_graphed_callables_keep_their_draws_for_the_backward_graph():
    eager, x = Block().to("vk"), sample(1, 2, 5, 8).to("vk").requires_grad_()
    graphed = torch.vk.make_graphed_callables(copy.deepcopy(eager), (torch.zeros_like(x).requires_grad_(),))

    def gradients(model):
        torch.manual_seed(0)
        return [torch.autograd.grad(model(x).sin().sum(), [x, *model.parameters()]) for _ in range(2)][1]

    assert_same(gradients(graphed), gradients(eager), exact=True)


@pytest.mark.skipif(not hasattr(torch.accelerator, "Graph"), reason="this PyTorch has none")
def test_the_accelerators_graph(tmp_path):
    x, graph = torch.ones(2, device="vk"), torch.accelerator.Graph()
    with torch.Stream(), graph:
        y = x * 3
    graph.replay()
    assert y.tolist() == [3, 3]
    graph.debug_dump(str(tmp_path / "graph.txt"))
    assert (tmp_path / "graph.txt").read_text() == "mul-float32: 1 workgroups\n"
