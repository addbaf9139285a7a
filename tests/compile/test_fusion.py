"""What torch.compile fuses, and that the results stay eager mode's."""

import pytest
import torch
import torch.nn.functional as F
from compiling import check_compiled, llama_arguments, llama_layer, pair_energy, run, runge_kutta_step
from support import FLOATS, assert_same, run_python, sample
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils.checkpoint import checkpoint

once = pytest.mark.once


def chain(x, y):
    return F.gelu((x * 2 + 1).tanh() * x.sigmoid() - y.square()).abs() / 3


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_ten_pointwise_operators_take_one_launch_and_give_the_same_bits(dtype):
    x, y = sample(70, 64, dtype=dtype), sample(64, dtype=dtype, seed=1)
    assert check_compiled(chain, x, y, exact=True) == (1, 10)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int64], ids=str)
def test_integers_wrap_after_each_operator(dtype):
    def function(x, y):
        return ((x * y * y * 77 + 100) // 3 >> 1).float(), (
            torch.arange(300, device="vk").to(dtype) + 9
        ).double()

    check_compiled(function, sample(50, dtype=dtype), sample(50, dtype=dtype, seed=1), exact=True)


@once
def test_casts_round():
    assert (
        check_compiled(
            lambda x: (x.half().float() + x.bfloat16()).to(torch.int8) + 0.5, 9 * sample(99), exact=True
        )[0]
        == 1
    )


@pytest.mark.parametrize(("grad", "most"), [(False, 13), (True, 40)])
@once
def test_a_llama_layer(grad, most):
    assert check_compiled(llama_layer, *llama_arguments(), grad=grad)[0] <= most


@pytest.mark.slow
@pytest.mark.parametrize("family", ["Llama", "Qwen2"])
def test_a_transformers_training_step_takes_half_the_launches(family):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = getattr(transformers, f"{family}Config")(vocab_size=99, num_hidden_layers=4, **sizes)
    model = getattr(transformers, f"{family}ForCausalLM")(config).to("vk")

    def gradients_with(call):
        return lambda ids: torch.autograd.grad(call(ids, labels=ids).loss, list(model.parameters()))

    ids = [sample(2, 16, dtype=torch.int64) % 99]
    (expected, eager), (actual, compiled) = (
        run(gradients_with(it), ids) for it in (model, torch.compile(model))
    )
    assert_same(actual, expected)
    assert compiled <= eager / 2


def test_a_runge_kutta_step():
    assert check_compiled(runge_kutta_step, sample(100, 3, dtype=torch.float64), exact=True)[0] <= 4


def test_pairwise_forces():
    compiled, eager = check_compiled(pair_energy, sample(12, 3, dtype=torch.float64), grad=True)
    assert compiled <= eager / 3


ROWS = {
    "softmax": lambda x: (x * 3).softmax(-1) + 1,
    "layer_norm": lambda x: F.layer_norm(x.sin(), x.shape[-1:]).relu(),
    "statistics": lambda x: (x.exp().sum(-1), x.amin(-1), x.argmax(-1), (x > 2).any(-1)),
    "columns": lambda x: torch.var_mean(x * 2, 0),
}


@pytest.mark.parametrize("name", ROWS)
def test_reductions_fuse_with_their_neighbours(both_plans, name):
    assert check_compiled(ROWS[name], sample(40, 128))[0] == 1


@pytest.mark.parametrize("name", ["softmax", "layer_norm", "statistics"])
@once
def test_long_rows_take_several_launches(gpu_plan, name):
    assert check_compiled(ROWS[name], sample(2, 40_001))[0] > 1


@once
def test_many_columns_are_read_along_memory(gpu_plan):
    assert check_compiled(ROWS["columns"], sample(30, 4000))[0] == 2


@once
def test_norms_and_their_gradients():
    def function(x, gain, bias):
        return F.group_norm(F.layer_norm(x, (16,), gain, bias), 2), F.rms_norm(x, (16,), gain).log_softmax(1)

    check_compiled(function, sample(3, 10, 16), sample(16, seed=1), sample(16, seed=2), grad=True)


@pytest.mark.parametrize("wide", [False, True])
@once
def test_gathers_and_views(configure, wide):
    configure(wide_indices=wide)

    def function(table, rows):
        picked = F.embedding(rows, table) + table[rows - 10].flip(-1) + table.index_select(0, rows[0])
        return F.pad(picked, (1, 2), value=3).transpose(0, 2).reshape(-1, 6).roll(1, 0) * 2

    assert check_compiled(function, sample(10, 7), sample(3, 4, dtype=torch.int64) % 10, exact=True)[0] == 1


@pytest.mark.parametrize(
    "function",
    [
        F.embedding,
        lambda i, x: x.index_select(0, i),
        lambda i, x: x[:1][i - 1],
        lambda i, x: x.index_copy(0, i, x[:2]),
    ],
    ids=["embedding", "index_select", "one_row", "index_copy"],
)
@once
def test_bad_indices_raise(function):
    compiled = torch.compile(lambda i, x: function(i, x) + 1)
    for bad in (-1, 5):
        with pytest.raises(IndexError, match="out of bounds"):
            compiled(torch.tensor([0, bad], device="vk"), torch.ones(5, 2, device="vk")).cpu()


@once
def test_a_zero_divisor_raises_only_where_it_is_used():
    function = torch.compile(lambda x, y: torch.cat([x // y, x]) + 1)
    ones = torch.ones(3, dtype=torch.int64, device="vk")
    assert function(ones, ones).tolist() == [2] * 6
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        function(ones, ones - 1).cpu()


@once
def test_mutations_read_before_they_write():
    def function(x, y, mean):
        x[1:] = x[:-1] * 2
        y.add_(y.flip(0))
        mean.lerp_((y - mean).mean(0), 0.1)
        return x.sum() + y

    check_compiled(function, sample(5000), sample(20, 9), sample(9))


@once
def test_a_cache_is_updated_in_place():
    def update(cache, place, new):
        cache.index_copy_(1, place, new * 2)
        return cache.sum(1)

    arguments = (
        torch.zeros(2, 100_000, device="vk"),
        torch.tensor([7], device="vk"),
        torch.ones(2, 1, device="vk"),
    )
    compiled = torch.compile(update)
    compiled(*arguments)
    torch.vk.reset_peak_memory_stats()
    assert compiled(*arguments).tolist() == [2, 2]
    assert torch.vk.max_memory_allocated() - torch.vk.memory_allocated() < 100_000


@once
def test_draws_are_eager_modes():
    def function(x):
        early, first, second = x.exp(), torch.rand_like(x), torch.randn(x.shape, device="vk")
        attended = F.scaled_dot_product_attention(x, x, x, dropout_p=0.3)
        return (early + second).sum(-1), F.dropout(first, 0.4) * attended, torch.randint_like(x, 9)

    check_compiled(function, sample(1, 2, 20, 8), grad=True)


@once
def test_generator_states_are_saved_and_restored_within_compiled_code():
    @torch.compile
    def twice(x):
        state = torch.vk.get_rng_state()
        first = torch.rand_like(x)
        torch.vk.set_rng_state(state)
        return first, torch.rand_like(x)

    assert torch.equal(*twice(torch.ones(5, device="vk")))


@once
def test_checkpointing_repeats_its_draws():
    check_compiled(
        lambda x: checkpoint(lambda y: F.dropout(y.sin(), 0.5).cos(), x, use_reentrant=False),
        sample(99),
        grad=True,
    )


@once
def test_scatters_keep_their_order():
    def function(table, rows, values):
        return (
            table.index_add(0, rows, values * 3),
            table.index_put((rows,), values),
            F.embedding(rows, table),
        )

    check_compiled(
        function,
        sample(4, 3),
        sample(900, dtype=torch.int64) % 4,
        sample(900, 3, seed=1),
        grad=True,
        exact=True,
    )


@once
def test_tensors_on_the_cpu_need_no_cpp_compiler():
    def function(x, host):
        scale = (host * 2).sum()
        return scale * x + host.exp().to("vk") + x * host[1], (x + 1).cpu() * torch.tensor([1.0, 2, 3])

    x, host = sample(3).to("vk"), sample(3, seed=1)
    with torch._inductor.config.patch({"cpp.cxx": ("no-such-compiler",)}):
        assert_same(torch.compile(function, fullgraph=True)(x, host), function(x, host), exact=True)


@once
def test_what_cannot_be_fused_keeps_its_kernel():
    def function(x, image):
        spectrum = torch.fft.rfft(x * 2).conj() * 1j
        pooled = F.avg_pool2d(F.conv2d(image, image[:, :, :3, :3]), 2, padding=1)
        return (
            spectrum.abs() + 1,
            x.sort().values.cumsum(0),
            F.max_pool2d(pooled, 2).relu(),
            x.view(torch.int32),
        )

    check_compiled(function, sample(8, 8), sample(2, 2, 9, 9), grad=True)


@once
def test_control_flow():
    def function(x):
        return torch.cond(x.sum() > 0, lambda it: it.sin() * 2, lambda it: it.cos() + 1, (x,))

    check_compiled(function, sample(9), exact=True)


@once
def test_one_compilation_serves_all_lengths():
    def function(x, scale):
        return F.pad(x * scale, (1, 0)).softmax(-1).flatten() / x.size(0) + torch.arange(
            x.size(0) * (x.size(1) + 1), device="vk"
        )

    counter = CompileCounterWithBackend(torch._TorchCompileInductorWrapper(None, None, True))
    compiled = torch.compile(function, backend=counter, dynamic=True)
    for rows, length in [(3, 5), (2, 2), (17, 300), (2, 20_000)]:
        arguments = sample(rows, length), 1 / length
        assert_same(run(compiled, arguments, grad=True)[0], run(function, arguments, grad=True)[0])
    assert counter.frame_count == 1


@once
def test_an_optimizer_with_its_rate_on_the_device():
    def train(prepare):
        weight = sample(5).to("vk").requires_grad_()
        step = prepare(torch.optim.Adam([weight], lr=torch.tensor(0.01, device="vk")).step)
        for _ in range(3):
            weight.grad = weight.detach().sin()
            step()
        return weight

    assert_same(train(torch.compile), train(lambda step: step))


@pytest.mark.slow
def test_a_second_process_compiles_nothing(tmp_path):
    script = """
x = torch.ones(9, 9, device="vk", requires_grad=True)
torch.compile(lambda x: (x * 2).softmax(0) @ x)(x).sum().backward()
counters = torch._dynamo.utils.counters["inductor"]
print(counters["fxgraph_cache_miss"], counters["fxgraph_cache_hit"], x.grad.sum().round().item())
"""
    runs = [
        run_python(script, TORCHINDUCTOR_CACHE_DIR=str(tmp_path), CXX="no-such-compiler", CI="1")
        for _ in range(2)
    ]
    assert [it.stdout.split() for it in runs] == [["2", "0", "81.0"], ["0", "2", "81.0"]], runs[0].stderr


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("weighted", [False, True])
def test_a_loss_stores_no_float32_copy_of_its_logits(reduction, weighted):
    def loss(logits, targets, weights):
        weight = weights.detach() if weighted else None
        return F.cross_entropy(logits.float(), targets, weight, ignore_index=3, reduction=reduction)

    arguments = (
        sample(8, 5001, dtype=torch.half),
        torch.tensor([0, 3, 5000, 7, 3, 1, 1, 9]),
        sample(5001).abs(),
    )
    check_compiled(loss, *arguments, grad=True)
    logits, *others = (it.to("vk") for it in arguments)
    compiled = torch.compile(loss)
    compiled(logits.requires_grad_(), *others)
    torch.vk.reset_peak_memory_stats()
    held = torch.vk.memory_allocated()
    compiled(logits, *others).sum().backward()
    assert torch.vk.max_memory_allocated() - held < 1.5 * logits.nbytes
    with pytest.raises(IndexError):
        compiled(logits, others[0] - 1, others[1]).cpu()


@pytest.mark.parametrize(
    "options",
    [
        {"scale_factor": 2},
        {"size": (10, 21), "mode": "nearest-exact"},
        {"scale_factor": 1.5},
        {"size": (7, 4), "mode": "bilinear"},
        {"scale_factor": 2, "mode": "bicubic", "align_corners": True},
    ],
    ids=str,
)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_upsampling_takes_no_more_than_its_own_kernel(options, layout):
    image = sample(2, 3, 5, 7).to(memory_format=layout)
    compiled, eager = check_compiled(lambda x: F.interpolate(x.sin(), **options).cos(), image, grad=True)
    assert compiled <= eager
