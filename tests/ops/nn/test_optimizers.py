"""Operators over lists of tensors, fused optimizers and the gradient scaler."""

import math

import pytest
import torch
from support import assert_same, check, sample
from torch import optim

slow = pytest.mark.slow
SHAPES = [(1,), (3, 5), (), (0, 2), (2100,), (2, 3, 4)]
SCALARS = [0.5, -2, 3.25, 1, 7, -0.125]


def tensors(dtype=torch.float32, seed=0, shapes=SHAPES):
    return [sample(*shape, dtype=dtype, seed=seed + i) for i, shape in enumerate(shapes)]


def launches(action):
    before = torch.vk.launch_count()
    action()
    return torch.vk.launch_count() - before


ELEMENTWISE = {
    "exp": lambda a, b, c: torch._foreach_exp(a),
    "neg_": lambda a, b, c: torch._foreach_neg_(a),
    "add_scalar": lambda a, b, c: torch._foreach_add(a, 2),
    "add_list_": lambda a, b, c: torch._foreach_add_(a, b, alpha=0.3),
    "div_scalars_": lambda a, b, c: torch._foreach_div_(a, SCALARS),
    "mul_tensor_": lambda a, b, c: torch._foreach_mul_(a, b[2]),
    "maximum_": lambda a, b, c: torch._foreach_maximum_(a, b),
    "addcmul_": lambda a, b, c: torch._foreach_addcmul_(a, b, c, 0.7),
    "addcdiv": lambda a, b, c: torch._foreach_addcdiv(a, b, c, SCALARS),
    "lerp_": lambda a, b, c: torch._foreach_lerp_(a, b, 0.1),
    "zero_": lambda a, b, c: torch._foreach_zero_(a),
    "copy_": lambda a, b, c: torch._foreach_copy_(a, b),
}


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_elementwise_takes_one_launch(name):
    lists = [tensors(seed=seed) for seed in (0, 10, 20)]
    check(ELEMENTWISE[name], *lists)
    moved = [[tensor.to("vk") for tensor in one] for one in lists]
    assert launches(lambda: ELEMENTWISE[name](*moved)) == 1


@pytest.mark.core
@pytest.mark.parametrize("dtype", [torch.int8, torch.int64, torch.bfloat16, torch.float64, torch.complex64])
def test_dtypes(dtype):
    check(lambda a: torch._foreach_mul_(a, [3, -2, 5, 1, 7, 0]), tensors(dtype))


def test_mixed_lists(every_plan):
    first = [sample(4, 6).T, sample(4, 6)[:, ::2], sample(5, dtype=torch.int32), sample(5), sample(3, 3)]
    second = [sample(4, 6).T, sample(4, 3), sample(5), sample(1), sample(3, 3).T]
    check(torch._foreach_add, first, second)
    check(torch._foreach_copy_, first, second)
    check(torch._foreach_copy_, [sample(4, 6).T, sample(3)], tensors(torch.float16, shapes=[(6, 4), (3,)]))
    check(torch._foreach_abs, tensors(torch.complex64))


def test_aliases_keep_their_order():
    check(lambda a, b: torch._foreach_add_([a, a, b], [b, b, a]), sample(3000), sample(3000, seed=1))
    check(lambda a, b: torch._foreach_copy_([a[:5], b], [b, a[2:7]]), sample(9), sample(5, seed=1))


def test_an_error_leaves_nothing_pending():
    good, bad = torch.ones(3, device="vk"), torch.ones(3, dtype=torch.int32, device="vk")
    with pytest.raises(RuntimeError, match="can't be cast"):
        torch._foreach_add_([good, bad], 0.5)
    assert good.tolist() == [1.5] * 3


def test_more_tensors_than_one_table_holds():
    check(lambda x: torch._foreach_mul_(x.unbind(), [float(i) for i in range(1100)]), sample(1100, 3))
    check(lambda x: torch.stack(torch._foreach_norm(x.unbind())), sample(1100, 3))


def test_gradients():
    check(torch._foreach_mul, tensors(), tensors(seed=10), grad=True)


@pytest.mark.parametrize("order", [1, 2, math.inf])
def test_norm(every_plan, order):
    values = tensors(shapes=[(), (3, 5), (9000,), (2,)])
    check(lambda xs: torch._foreach_norm(xs, order), values, rtol=1e-5, atol=0)
    moved = [tensor.to("vk") for tensor in values]
    assert launches(lambda: torch._foreach_norm(moved, order)) == 2


@slow
def test_other_reductions():
    check(lambda xs: torch._foreach_norm(xs, 3), tensors())
    check(lambda xs: torch._foreach_norm(xs, 2, torch.float32), tensors(torch.float16, shapes=[(7,), (900,)]))
    check(torch._foreach_max, [-sample(700).abs(), torch.tensor([1, math.nan, 2])], exact=True)


def train(make, parameters, scaler=None, poisoned_step=None):
    optimizer = make([parameter.requires_grad_() for parameter in parameters])
    for step in range(4):
        for i, parameter in enumerate(parameters):
            gradient = sample(*parameter.shape, dtype=parameter.dtype, seed=50 + 9 * step + i)
            parameter.grad = (gradient * (math.inf if step == poisoned_step else 1)).to(parameter.device)
        if scaler is None:
            optimizer.step()
        else:
            scaler.scale(parameters[0])
            scaler.step(optimizer)
            scaler.update()
    return [list(state.values()) for state in optimizer.state.values()]


OPTIMIZERS = [
    (optim.SGD, {"lr": 0.1}),
    (optim.SGD, {"lr": 0.1, "momentum": 0.9, "dampening": 0.2, "weight_decay": 0.1, "maximize": True}),
    (optim.SGD, {"lr": 0.1, "momentum": 0.9, "nesterov": True}),
    (optim.Adam, {"lr": 0.1, "betas": (0.0, 0.9)}),
    (optim.Adam, {"lr": 0.1, "weight_decay": 0.1, "amsgrad": True, "maximize": True}),
    (optim.AdamW, {"lr": 0.1, "weight_decay": 0.1}),
    (optim.Adagrad, {"lr": 0.1, "lr_decay": 0.3, "weight_decay": 0.1}),
]


@pytest.mark.parametrize("dtype", [torch.float32, pytest.param(torch.float64, marks=slow)])
@pytest.mark.parametrize("fused", [None, True])
@pytest.mark.parametrize(("kind", "settings"), OPTIMIZERS)
def test_optimizers(kind, settings, fused, dtype):
    def run(parameters):
        return train(lambda ps: kind(ps, fused=fused and ps[0].is_vk, **settings), parameters)

    check(run, [*tensors(dtype), sample(4, 6, dtype=dtype).T, sample(4, 6, dtype=dtype)[:, ::2]])


@slow
def test_fused_bfloat16_with_a_tensor_rate():
    def run(parameters, rate):
        return train(lambda ps: optim.AdamW(ps, lr=rate, fused=True), parameters)

    check(run, tensors(torch.bfloat16), torch.tensor(0.1), rtol=2e-2, atol=1e-2)


@pytest.mark.parametrize(("fused", "most"), [(None, 12), (True, 2)])
def test_adam_launches(fused, most):
    parameters = [torch.ones(i + 1, device="vk", requires_grad=True) for i in range(40)]
    for parameter in parameters:
        parameter.grad = torch.ones_like(parameter)
    optimizer = optim.Adam(parameters, fused=fused)
    optimizer.step()
    assert launches(optimizer.step) <= most


@pytest.mark.core
@pytest.mark.parametrize("fused", [False, True])
def test_grad_scaler_skips_an_overflowed_step(fused):
    def run(device):
        parameters = [tensor.to(device) for tensor in tensors()]
        scaler = torch.amp.GradScaler(device, init_scale=8.0, growth_interval=2)
        states = train(lambda ps: optim.Adam(ps, lr=0.1, fused=fused), parameters, scaler, poisoned_step=1)
        return parameters, states, [p.grad for p in parameters], scaler.state_dict()

    assert_same(run("vk"), run("cpu"))


def test_fused_step_refuses_a_gradient_of_another_shape():
    options = {"weight_decay": 0, "momentum": 0, "lr": 1, "dampening": 0}
    flags = dict.fromkeys(["nesterov", "maximize", "is_first_step"], False)
    with pytest.raises(RuntimeError, match="_fused_sgd_: a tensor of shape"):
        torch._fused_sgd_([torch.ones(9, device="vk")], [torch.ones(2, device="vk")], [], **options, **flags)
