"""What cannot be fused runs as its own kernel, and the rest of its graph still fuses."""

import pytest
import torch
import torch.nn.functional as F
from compiling import check_compiled, run
from support import assert_same, sample, slow_but
from torch import nn
from torch.nn.attention.flex_attention import flex_attention
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.once


def chain(x):
    return (x.sin() * 2 + 1).tanh().abs().sqrt()


NEIGHBOURS = {
    "full": (lambda x: x + torch.full((8,), 1.5, device=x.device), 1),
    "full of integers": (lambda x: x + torch.full((8,), 2, device=x.device), 1),
    "full_like": (lambda x: x + torch.full_like(x.t(), 2.5, dtype=torch.int8).t(), 1),
    "addcmul_": (lambda x: x.cos().addcmul_(x, x, value=0.5), 1),
    "a tensor alpha": (lambda x: x.cos().add_(x, alpha=x[0, 0]), 1),
    "round to decimals": (lambda x: x.round(decimals=1), 1),
    "an index on the CPU": (lambda x, k=torch.tensor(1): x[k], 1),  # noqa: B008
    "bytes as words": (lambda x: (x.t().contiguous() > 0).to(torch.uint8).view(torch.int32).float(), 2),
}


@pytest.mark.parametrize("name", NEIGHBOURS)
def test_an_operator_does_not_unfuse_its_neighbours(name):
    function, most = NEIGHBOURS[name]
    assert check_compiled(lambda x: chain(function(x)), sample(4, 8))[0] <= most


@pytest.mark.parametrize("norm", [nn.BatchNorm2d, nn.InstanceNorm2d])
def test_a_norm_in_evaluation_fuses(norm):
    layer = norm(4, track_running_stats=True).to("vk").eval()
    with torch.no_grad():
        assert check_compiled(lambda x: chain(layer(x)), sample(2, 4, 3, 3))[0] <= 3


@pytest.mark.parametrize("length", [3, pytest.param(20_000, marks=pytest.mark.slow)])
def test_running_statistics_are_updated_where_they_are_measured(both_plans, length):
    def norm(x, mean, variance):
        return F.batch_norm(x, mean, variance, training=True).relu()

    compiled, eager = check_compiled(norm, sample(2, 4, length), sample(4, seed=1), torch.ones(4))
    assert compiled <= eager


def test_a_tensor_that_a_row_reads_is_changed_only_afterwards(both_plans):
    def step(x, centre):
        moved = x - centre[:, None]
        centre.add_(moved.mean(1))
        return moved * moved.sum(1, keepdim=True)

    check_compiled(step, sample(3, 20_000), sample(3, seed=1), rtol=1e-4, atol=1e-2)


def test_lists_are_updated_in_place_beside_fused_kernels():
    def update(x, weights, grads):
        torch._foreach_mul_(weights, 0.5)
        torch._foreach_add_(weights, grads, alpha=2)
        return chain(x)

    weights, grads = ([sample(size, seed=seed) for size in range(3, 9)] for seed in (0, 1))
    assert check_compiled(update, sample(5), weights, grads)[0] == 2


def test_a_list_keeps_its_old_values_for_a_later_reader():
    def update(weights):
        old = [it.clone() for it in weights]
        doubled = torch._foreach_mul(weights, 2)
        torch._foreach_add_(weights, doubled)
        torch._foreach_sub_(weights, old)
        return doubled, [one - other for one, other in zip(old, weights, strict=True)]

    check_compiled(update, [sample(4, seed=seed) for seed in range(3)])


@pytest.mark.parametrize(
    "options",
    [
        {"foreach": True, "capturable": True},
        {"foreach": True},
        *(pytest.param(it, marks=pytest.mark.slow) for it in ({"foreach": False}, {"fused": True})),
    ],
    ids=str,
)
def test_an_optimizer_gives_eager_modes_weights(options):
    def train(prepare):
        weights = [sample(size, seed=size).to("vk").requires_grad_() for size in range(3, 9)]
        step = prepare(torch.optim.AdamW(weights, lr=0.01, **options).step)
        for _ in range(3):
            for weight in weights:
                weight.grad = weight.detach().sin()
            before = torch.vk.launch_count()
            step()
        return weights, torch.vk.launch_count() - before

    (actual, launches), (expected, eager_launches) = train(torch.compile), train(lambda step: step)
    assert_same(actual, expected)
    assert launches <= eager_launches + 1  # Dynamo traces the capturable form, which has one more step


@pytest.mark.parametrize("backend", ["inductor", "aot_eager"])
def test_a_checkpointed_dropout_has_one_mask_beside_anything(backend):
    def model(x, heads, counts):
        torch._foreach_add_(counts, 1)
        return checkpoint(lambda it: F.dropout(it, 0.5), x, use_reentrant=False), flex_attention(*[heads] * 3)

    x = torch.ones(256, device="vk", requires_grad=True)
    others = sample(1, 1, 4, 16).to("vk"), [torch.zeros(2, device="vk")]
    dropped, _ = torch.compile(model, backend=backend, fullgraph=True)(x, *others)
    dropped.sum().backward()
    assert_same(x.grad, dropped, exact=True)


@pytest.mark.parametrize("dims", [(), (1,), ((0, 1),)])
def test_any_of_bytes_gives_bytes(dims):
    check_compiled(lambda x: x.any(*dims) + x.any(*dims), torch.ones(9, 9, dtype=torch.uint8), exact=True)


@pytest.mark.parametrize(
    ("dtype", "scale"), [(torch.float32, 1e18), (torch.float32, 3e-19), (torch.float64, 1e153)]
)
def test_a_variance_is_right_wherever_it_fits(dtype, scale):
    x = sample(4096, dtype=dtype) * scale
    expected = (x.double() / scale).var() * scale * scale
    assert_same(torch.compile(torch.var)(x.to("vk")).double(), expected, rtol=1e-5, atol=0)


@pytest.mark.parametrize(
    "copy",
    [lambda it, at, rows: it.index_copy_(0, at, rows), lambda it, at, rows: it.index_put_((at,), rows)],
)
def test_rows_are_copied_within_a_tensor(copy):
    check_compiled(
        lambda cache, places: copy(cache, places, cache[1:].clone()), sample(4, 2), torch.arange(3)
    )


def test_a_graph_can_be_kept_for_a_second_backward_pass():
    x = torch.ones(4, device="vk", requires_grad=True)
    loss = torch.compile(lambda it: (it * it).exp().sum())(x)
    loss.backward(retain_graph=True)
    loss.backward()
    assert_same(x.grad, torch.full((4,), 4 * torch.e))


def assign_by_mask(x, values):
    y = x.clone()
    y[x > 0] = values
    return y


def without_functional_form(x):
    return x.abs().detach().polygamma_(1) * x


UNTRACEABLE = {
    "a gradient's shape depends on the data": assign_by_mask,
    "an operator has no functional form": lambda x, values: without_functional_form(x) * values.sum(),
}


@pytest.mark.parametrize("autocast", slow_but([False, True], True))
@pytest.mark.parametrize("name", UNTRACEABLE)
def test_what_pytorch_cannot_trace_runs_alone(name, autocast):
    def function(x, values):
        with torch.autocast("vk", torch.bfloat16, autocast):
            y = UNTRACEABLE[name](chain(chain(x)) * x, values)
            return chain(chain(y)), y[None] @ y[:, None]

    x = sample(9)
    compiled, eager = check_compiled(
        function, x, sample(int((x > 0).sum())), grad=True, options={"fullgraph": False}, rtol=2e-2, atol=1e-3
    )
    assert compiled < eager * 0.7
    assert not torch.is_autocast_enabled("vk")


def test_autocast_sees_new_weights_after_a_trace_has_failed():
    def function(x):
        with torch.autocast("vk", torch.bfloat16):
            return without_functional_form(x) + 1

    torch.compile(function)(sample(9).to("vk"))
    weight = torch.ones(1, 1, device="vk", requires_grad=True)
    for value in (2, 3):
        torch.nn.init.constant_(weight, value)
        with torch.autocast("vk", torch.bfloat16):
            assert (weight @ weight).item() == value**2


@pytest.mark.parametrize(
    "transformed",
    [
        lambda x: torch.vmap(without_functional_form)(x[None]),
        torch.func.grad(lambda x: without_functional_form(x).sum()),
        lambda x: torch.func.jvp(without_functional_form, (x,), (x,)),
    ],
    ids=["vmap", "grad", "jvp"],
)
def test_what_pytorch_cannot_trace_runs_within_a_transform(transformed):
    check_compiled(transformed, sample(9), options={"fullgraph": False})


SPARSE_LOOKUPS = {
    "embedding": lambda table, places: F.embedding(places, table * 2, sparse=True),
    "tied": lambda table, places: F.embedding(places, table, sparse=True) @ table.T,
    "bag": lambda table, places: F.embedding_bag(places, table, sparse=True),
    "gather": lambda table, places: table.gather(0, places, sparse_grad=True),
}


@pytest.mark.parametrize("name", SPARSE_LOOKUPS)
def test_sparse_gradients_stay_sparse_beside_fused_kernels(name):
    def function(table, places):
        return chain(chain(SPARSE_LOOKUPS[name](table, places)))

    compiled, eager = check_compiled(function, sample(4, 3), torch.tensor([[0, 2, 2]]), grad=True)
    assert compiled < eager


def test_a_bug_in_the_compiler_is_an_error(monkeypatch):
    from torch_vk.compile.scheduling import Scheduling

    monkeypatch.setattr(Scheduling, "codegen_node", lambda *_: 1 / 0)
    with (
        torch.compiler.config.patch(force_disable_caches=True),
        pytest.raises(Exception, match="ZeroDivisionError"),
    ):
        run(torch.compile(chain), [sample(3)])


def test_what_read_a_tensor_before_it_changed_keeps_the_old_values():
    def update(xs, cache, places):
        doubled = [it * 2 for it in (*xs, cache)]
        torch._foreach_addcmul_(xs, xs, xs, [1, 2])
        cache.index_copy_(0, places, xs[0][:2])
        return [it + new for it, new in zip(doubled, (*xs, cache), strict=True)]

    check_compiled(update, [sample(5), sample(3)], sample(4), torch.tensor([3, 0]))
