"""What has no kernel runs on the CPU: correctly, counted, and never silently by default."""

import pytest
import torch
from support import check, sample

pytestmark = pytest.mark.once

# Operators of the tests' own, so that they keep falling back however many kernels are added.
LIBRARY = torch.library.Library("cpu_only", "DEF")


def cpu_only(schema):
    def register(kernel):
        LIBRARY.impl(LIBRARY.define(kernel.__name__ + schema), kernel, "CPU")
        return getattr(torch.ops.cpu_only, kernel.__name__)

    return register


@cpu_only("(Tensor a, Tensor[] rest, Tensor?[] maybe) -> (Tensor, Tensor[])")
def gather_all(a, rest, maybe):
    return a + sum(rest), [each * 2 for each in maybe if each is not None]


@cpu_only("(Tensor x, Tensor running_mean, *, Tensor(a!) out) -> Tensor(a!)")
def mutate(x, running_mean, *, out):
    running_mean.add_(1)
    return out.resize_(x.shape).copy_(x)


@cpu_only("(Tensor like, Generator? generator=None) -> Tensor")
def draw(like, generator=None):
    return torch.rand(like.shape, generator=generator)


@cpu_only("(Tensor(a) x) -> Tensor(a)")
def alias(x):
    return x.view_as(x)


@cpu_only("(Tensor x) -> Tensor")
def announced(x):
    return x + 1


@pytest.fixture(autouse=True)
def allow_fallbacks(monkeypatch):
    monkeypatch.setenv("TORCH_VK_FALLBACK", "silent")


def test_lists_and_a_leading_cpu_scalar():
    check(lambda x: gather_all(torch.tensor(2.0), [x, x.t()], [None, x]), sample(3, 3))
    assert gather_all(torch.tensor(2.0), [torch.ones(2, device="vk")], [])[0].device.type == "vk"


def test_outputs_and_undeclared_statistics_are_written_back():
    check(lambda x, mean, out: mutate(x, mean[::2], out=out) is out, sample(2, 3), sample(6), torch.empty(0))


def test_the_vk_generator_decides_random_draws():
    like = torch.empty(5, device="vk")
    torch.manual_seed(3)
    first, second = draw(like), draw(like)
    assert not torch.equal(first, second)
    assert torch.equal(draw(like, torch.Generator("vk").manual_seed(3)), first)


def test_views_and_mixed_devices_are_refused():
    with pytest.raises(NotImplementedError, match="view"):
        alias(torch.ones(2, device="vk"))
    with pytest.raises(RuntimeError, match="same device"):
        gather_all(torch.ones(2, device="vk"), [torch.ones(2)], [])


def test_it_is_counted_and_warns_once_or_raises(monkeypatch, capfd, recwarn):
    x = torch.ones(2, device="vk")
    monkeypatch.setenv("TORCH_VK_FALLBACK", "")
    announced(announced(x))
    # Calls through torch.ops print their warnings instead of handing them to Python.
    said = capfd.readouterr().err + "".join(str(warning.message) for warning in recwarn)
    assert (said.count("cpu_only::announced"), torch.vk.cpu_fallbacks()["cpu_only::announced"]) == (1, 2)
    monkeypatch.setenv("TORCH_VK_FALLBACK", " Error ")
    with pytest.raises(NotImplementedError, match="TORCH_VK_FALLBACK"):
        announced(x)
    monkeypatch.setenv("TORCH_VK_FALLBACK", "quiet")
    with pytest.raises((RuntimeError, ValueError), match=r"TORCH_VK_FALLBACK.*warn, error, silent"):
        announced(x)


def test_an_error_in_a_custom_operators_first_fallback_is_kept(monkeypatch):
    @torch.library.custom_op("cpu_only::refuse", mutates_args=(), device_types="cpu")
    def refuse(x: torch.Tensor) -> torch.Tensor:
        raise RuntimeError("the real message")

    monkeypatch.setenv("TORCH_VK_FALLBACK", "warn")
    with pytest.raises(RuntimeError, match="the real message"):
        refuse(torch.ones(2, device="vk", requires_grad=True))
