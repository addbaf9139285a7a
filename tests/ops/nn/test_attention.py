"""scaled_dot_product_attention, and the inference paths of the transformer modules."""

import copy
import math
from functools import partial

import pytest
import torch
from support import assert_as_accurate, assert_same, check, kernels_of, sample
from torch import nn
from torch.nn.functional import scaled_dot_product_attention as attend

slow = pytest.mark.slow


def operands(queries=37, keys=45, depth=20, width=20, heads=(2, 2), batch=(2,), dtype=torch.float32):
    return (
        sample(*batch, heads[0], queries, depth, dtype=dtype, seed=1),
        sample(*batch, heads[1], keys, depth, dtype=dtype, seed=2),
        sample(*batch, heads[1], keys, width, dtype=dtype, seed=3),
    )


def on_device(tensors):
    return [tensor.to("vk").requires_grad_(tensor.is_floating_point()) for tensor in tensors]


@pytest.mark.core
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("queries", "keys"), [(37, 45), (70, 33)])
@pytest.mark.parametrize("heads", [(2, 2), (6, 2)])
def test_causal_and_grouped(heads, queries, keys, causal):
    check(
        partial(attend, is_causal=causal, enable_gqa=True), *operands(queries, keys, heads=heads), grad=True
    )


@pytest.mark.parametrize("shape", [(37, 45), (2, 1, 1, 45), (2, 2, 37, 1)])
def test_bool_masks_broadcast_and_may_hide_whole_rows(shape):
    check(attend, *operands(), sample(*shape) > 0, grad=True)


def test_float_mask_gets_its_gradient():
    mask = sample(2, 1, 37, 45)
    mask[:, :, 5] = mask[..., 7] = -math.inf
    check(partial(attend, scale=-0.3), *operands(), mask, grad=True)


@pytest.mark.parametrize("batch", [(), (2, 3)])
def test_other_ranks_and_broadcast_keys(batch):
    query = operands(batch=batch)[0]
    check(attend, query, *operands(width=7, heads=(1, 1), batch=batch[1:])[1:], grad=True)


def test_result_keeps_the_layout_of_the_query():
    packed = sample(2, 37, 3, 2, 20).permute(2, 0, 3, 1, 4)
    check(lambda packed: (out := attend(*packed), out.stride()), packed)


@slow
@pytest.mark.parametrize(("queries", "keys"), [(1, 700), (600, 300)])
@pytest.mark.parametrize("causal", [False, True])
def test_long_sweeps(queries, keys, causal, every_plan):
    check(
        partial(attend, is_causal=causal),
        *operands(queries, keys, batch=(1,)),
        grad=True,
        rtol=1e-4,
        atol=2e-5,
    )


def test_graphs_traced_on_the_cpu():
    check(
        partial(torch.ops.aten._scaled_dot_product_flash_attention_for_cpu, is_causal=True),
        *operands(),
        grad=True,
    )


def test_tiles_that_no_query_sees():
    check(partial(attend, is_causal=True), *operands(9, 100), grad=True)


@slow
@pytest.mark.parametrize(("depth", "width"), [(1, 1), (64, 64), (130, 200)])
def test_head_sizes(depth, width, both_plans):
    check(attend, *operands(depth=depth, width=width), grad=True)


@slow
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_narrow_dtypes(dtype, both_plans):
    assert_as_accurate(partial(attend, is_causal=True), *operands(dtype=dtype), grad=True)


@slow
def test_doubles(both_plans):
    check(partial(attend, is_causal=True), *operands(dtype=torch.float64), grad=True, rtol=1e-12, atol=1e-12)


def test_tiles_in_workgroup_memory(gpu_plan):
    check(partial(attend, is_causal=True, enable_gqa=True), *operands(70, 75, heads=(4, 2)), grad=True)


@pytest.mark.parametrize(
    ("depth", "width"), [(32, 32)] + [pytest.param(*pair, marks=slow) for pair in [(72, 20), (256, 256)]]
)
def test_matrix_units(gpu_plan, depth, width):
    tensors = operands(70, 75, depth, width, heads=(4, 2), batch=(1,), dtype=torch.float16)
    assert_as_accurate(partial(attend, is_causal=True, enable_gqa=True), *tensors, grad=True)


@slow
@pytest.mark.parametrize("mask", [sample(37, 45) > 0, sample(2, 1, 1, 45).half()], ids=["bool", "float"])
def test_masks_on_matrix_units(gpu_plan, mask):
    assert_as_accurate(attend, *operands(depth=32, width=32, dtype=torch.float16), mask, grad=True)


@pytest.mark.parametrize("group", [3, pytest.param(7, marks=slow), pytest.param(12, marks=slow)])
def test_one_query_over_a_long_cache(gpu_plan, group):
    tensors = operands(1, 3000, 64, 64, heads=(2 * group, 2), batch=(1,), dtype=torch.float16)
    assert_as_accurate(partial(attend, enable_gqa=True), *tensors)


@slow
@pytest.mark.core
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("hiding", ["causal", "mask"])
def test_wide_heads_go_by_products(gpu_plan, hiding, dtype):
    tensors = operands(70, 75, 40, 264, heads=(4, 2), batch=(1,), dtype=dtype)
    mask = (sample(70, 75) > 0).index_fill(0, torch.tensor(3), False)
    function = partial(attend, is_causal=hiding == "causal", enable_gqa=True)
    assert_as_accurate(function, *tensors, *[mask] * (hiding == "mask"), grad=True, least=1e-6)
    assert not any("attention_on_units" in name for name in kernels_of(function, *tensors))


@slow
@pytest.mark.core
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("queries", "keys"), [(200, 130), (130, 200)])
def test_gradients_add_up_over_blocks_of_queries(both_plans, queries, keys, causal):
    tensors = operands(queries, keys, 4, 6, heads=(4, 2))
    check(partial(attend, is_causal=causal, enable_gqa=True), *tensors, grad=True, rtol=1e-4, atol=1e-5)


@slow
@pytest.mark.core
@pytest.mark.parametrize("width", [4, 264])
def test_dropout_is_the_same_in_every_block_and_plan(configure, width):
    results = []
    for plan in ("software", "gpu"):
        configure(PLAN=plan)
        tensors = on_device(operands(150, 70, 4, width, heads=(2, 1)))
        for second_order in (False, True):  # which takes whole matrices
            torch.manual_seed(0)
            out = attend(*tensors, dropout_p=0.3, enable_gqa=True)
            results.append((out, torch.autograd.grad(out, tensors, out.detach(), create_graph=second_order)))
    for result in results[1:]:
        assert_same(result, results[0], rtol=1e-3, atol=1e-3)


@slow
@pytest.mark.core
def test_rows_that_the_lowest_float_masks_attend_evenly(both_plans):
    mask = torch.zeros(37, 45).masked_fill(sample(37, 45) > 0, torch.finfo(torch.float32).min)
    mask[:3] = torch.finfo(torch.float32).min
    mask[3] = -1e9
    # Narrower values keep the CPU off its fused kernel, whose gradient is wrong for such rows.
    check(attend, *operands(width=7), mask, grad=True)


def test_long_sums_of_one_sign(both_plans):
    query, key, _ = operands(2, 40000, 4, heads=(1, 1), batch=(1,))
    assert_as_accurate(attend, query * 0, key, torch.full((1, 1, 40000, 4), 0.1), least=1e-5)


def test_a_learned_bias_takes_one_matrix_of_scores():
    tensors = on_device([*operands(256, 256, 4, 4, batch=(4,)), sample(2, 256, 256)])
    torch.vk.reset_peak_memory_stats()
    before = torch.vk.memory_allocated()
    attend(*tensors).sum().backward()
    assert torch.vk.max_memory_allocated() - before < 1.5 * 8 * 256 * 256 * 4


def test_dropout_uses_one_mask_both_ways():
    def run(function, tensors):
        torch.manual_seed(0)
        out = function(*tensors)
        return out, torch.autograd.grad(out, tensors, sample(*out.shape).to(out.device))

    dropped = partial(attend, dropout_p=0.25)
    query, key, value = operands()
    weights = run(dropped, on_device([query, key, torch.eye(45).expand(2, 2, 45, 45)]))[0]
    kept = weights.cpu() != 0
    assert abs(kept.float().mean() - 0.75) < 0.02
    assert not torch.equal(kept[0, 0], kept[1, 1])
    expected = run(
        lambda q, k, v: ((q @ k.mT / math.sqrt(20)).softmax(-1) * kept / 0.75) @ v,
        [tensor.clone().requires_grad_() for tensor in (query, key, value)],
    )
    assert_same(run(dropped, on_device([query, key, value])), expected)


def test_gradients_of_gradients():
    def gradients(*tensors):
        out = attend(*tensors, is_causal=True, enable_gqa=True)
        return torch.autograd.grad(out.square().sum(), tensors, create_graph=True)

    check(gradients, *operands(width=7, heads=(4, 2)), grad=True, rtol=1e-4, atol=1e-4)


@slow
def test_function_transforms():
    check(torch.func.vmap(torch.func.grad(lambda *tensors: attend(*tensors).sum())), *operands(width=7))


def test_masked_decoding_takes_two_launches_at_most(both_plans):
    tensors = [*operands(1, 700, heads=(12, 1)), sample(2, 1, 1, 700) > 0]
    moved = on_device(tensors)
    before = torch.vk.launch_count()
    out = attend(*moved)
    assert torch.vk.launch_count() - before <= 2
    assert_same(out, attend(*tensors))


def test_scores_are_never_stored():
    tensors = on_device(operands(1024, 1024, heads=(1, 1), batch=(1,)))
    torch.vk.reset_peak_memory_stats()
    before = torch.vk.memory_allocated()
    attend(*tensors, is_causal=True).sum().backward()
    assert torch.vk.max_memory_allocated() - before < 1024 * 1024


def test_arguments_that_do_not_fit_raise():
    query, key, value = on_device(operands())
    with pytest.raises(RuntimeError, match="is_causal"):
        attend(query, key, value, torch.ones(37, 45, device="vk"), is_causal=True)
    with pytest.raises(RuntimeError):
        attend(query, key[..., :-1], value)
    with pytest.raises(RuntimeError):
        attend(query, key, value, torch.ones(37, 44, device="vk"))


def check_inference(module, function, *tensors):
    twins = {"cpu": module.eval(), "vk": copy.deepcopy(module).to("vk")}
    with torch.no_grad():
        check(lambda *moved: function(twins[moved[0].device.type], *moved), *tensors)


@pytest.mark.parametrize("need_weights", [False, True])
def test_multi_head_attention_inference(need_weights):
    torch.manual_seed(0)
    padding = torch.arange(9) >= torch.tensor([[9], [4], [0]])
    check_inference(
        nn.MultiheadAttention(16, 4, batch_first=True),
        lambda module, x, padding: module(x, x, x, padding, need_weights),
        sample(3, 9, 16),
        padding,
    )


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_transformer_encoder_inference():
    torch.manual_seed(0)
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 4, 24, batch_first=True), 2)
    x = sample(2, 9, 16)
    check_inference(encoder, lambda module, x, mask: module(x, mask), x, torch.ones(9, 9).triu(1).bool())
