"""Device tensors are shared between processes. Where the driver cannot, a write raises."""

import os
import threading

import pytest
import torch
from launching import PROGRAMS, python
from support import DTYPES, assert_same, sample


def can_share():
    return torch.ones(1, device="vk").share_memory_().is_shared()


@pytest.fixture
def sharing():
    if not can_share():
        pytest.skip("this driver cannot share memory")


@pytest.fixture
def copying():
    if can_share():
        pytest.skip("this driver shares memory")


def through_a_pipe(value):
    receiving, sending = torch.multiprocessing.Pipe(duplex=False)
    sending.send(value)
    return receiving.recv()


@pytest.mark.parametrize("dtype", DTYPES)
def test_values_and_layouts_survive(dtype):
    x = sample(3, 4, dtype=dtype).to("vk")
    for view in (x, x.t()[1:], x[:0], x[0, 0], x.new_empty(0)):
        received = through_a_pipe(view)
        assert received.device == view.device and received.stride() == view.stride()
        assert_same(received, view, exact=True)


def test_lazy_conjugates_survive():
    x = sample(3, dtype=torch.complex64).to("vk").conj()
    assert_same(through_a_pipe((x, x.imag)), (x, x.imag), exact=True)


def test_views_stay_views_of_the_senders_memory(sharing):
    x = torch.zeros(4, dtype=torch.complex64, device="vk")
    whole, part = through_a_pipe((x, x[2:].conj()))
    part.fill_(1j)
    assert whole.tolist() == x.tolist() == [0, 0, -1j, -1j]
    with pytest.raises(RuntimeError, match="not resizable"):
        x.resize_(100)


def test_shared_memory_and_its_descriptors_are_released(sharing):
    def held():
        for _ in range(8):
            through_a_pipe(torch.ones(1 << 18, device="vk"))
        return torch.vk.memory_reserved(), len(os.listdir("/dev/fd"))

    (memory, files), (later_memory, later_files) = held(), held()
    assert later_memory == memory and later_files <= files + 2  # the last ones close in another thread


def test_no_write_is_lost_while_another_thread_sends_the_tensor(sharing):
    for _ in range(10):
        x = torch.zeros(64, device="vk")
        sender = threading.Thread(target=through_a_pipe, args=(x,))
        sender.start()
        for _ in range(50):
            x.add_(1)
        sender.join()
        assert x.tolist() == [50] * 64


def test_a_graph_never_writes_where_the_receiver_cannot_see_it():
    early, late = (torch.zeros(2, device="vk") for _ in range(2))
    graphs = [torch.vk.Graph() for _ in range(2)]
    for graph, x in zip(graphs, (early.share_memory_(), late), strict=True):
        with torch.vk.graph(graph):
            x.add_(1)
    received, _ = through_a_pipe((early, late))
    with pytest.raises(RuntimeError, match=r"clone\(\)"):
        graphs[1].replay()
    if can_share():
        graphs[0].replay()
        assert received.tolist() == [1, 1]


def test_cpu_tensors_are_still_shared():
    x = torch.zeros(2)
    through_a_pipe(x).fill_(1)
    assert x.tolist() == [1, 1]


def step(weight, **options):
    weight.grad = torch.ones_like(weight)
    torch.optim.SGD([weight], **options).step()


WRITES = {
    "optimizer": step,
    "fused": lambda weight: step(weight, fused=True),
    "data": lambda weight: weight.data.add_(1),
    "view": lambda weight: weight.detach()[0].zero_(),
    "upload": lambda weight: weight.data.copy_(torch.ones(2, 2)),
}


@pytest.mark.parametrize("write", WRITES)
def test_without_sharing_neither_side_may_write(copying, write):
    model = torch.nn.Linear(2, 2).to("vk").share_memory()
    WRITES[write](model.weight)  # nobody else has it yet
    received = through_a_pipe(model)
    assert isinstance(received.weight, torch.nn.Parameter) and received.weight.requires_grad
    x = torch.ones(2, 2, device="vk")
    assert_same(received(x), model(x), exact=True)
    for weight in (model.weight, received.weight):
        with pytest.raises(RuntimeError, match=r"cannot share device memory.*clone\(\)"):
            WRITES[write](weight)
        WRITES[write](weight.detach().clone().requires_grad_())


def test_without_sharing_freed_memory_may_be_written_again(copying):
    through_a_pipe(torch.ones(64, device="vk"))
    assert [torch.ones(64, device="vk").sum().item() for _ in range(2)] == [64, 64]


@pytest.mark.slow
def test_workers_and_loaders_in_other_processes():
    done = python(PROGRAMS / "workers.py")
    assert "Validation" not in done.stdout + done.stderr
