"""Device tensors cross processes by value, and a program that takes them for shared is told."""

import pytest
import torch
from launching import PROGRAMS, python
from support import DTYPES, assert_same, sample

pytestmark = pytest.mark.once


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


@pytest.mark.filterwarnings("error")
def test_data_arrives_as_a_private_copy_whose_views_stay_views():
    x = torch.zeros(4, device="vk")
    whole, part = through_a_pipe((x, x[2:]))
    part.fill_(1)
    assert whole.tolist() == [0, 0, 1, 1] and x.tolist() == [0] * 4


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
def test_neither_side_may_write_to_what_was_promised_to_be_shared(write):
    model = torch.nn.Linear(2, 2).to("vk").share_memory()
    WRITES[write](model.weight)  # nobody else has it yet
    received = through_a_pipe(model)
    assert isinstance(received.weight, torch.nn.Parameter) and received.weight.requires_grad
    x = torch.ones(2, 2, device="vk")
    assert_same(received(x), model(x), exact=True)
    for weight in (model.weight, received.weight):
        with pytest.raises(RuntimeError, match="cannot share device memory"):
            WRITES[write](weight)
        WRITES[write](weight.detach().clone().requires_grad_())


@pytest.mark.slow
def test_workers_and_loaders_in_other_processes():
    done = python(PROGRAMS / "workers.py")
    assert done.stderr.count("will not see the change") == 1
