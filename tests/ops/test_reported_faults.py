"""The kinds of wrong answer that users have reported against other backends, each tried on many operators.

Moving and printing float64, copying views, fills, casts and checkpoints have test files of their own.
"""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import assert_same, check, sample

NAN, INF = float("nan"), float("inf")


def each(quick, **calls):
    """Runs a test for each named call. Those after the first `quick` are slow tests."""
    marks = [() if place < quick else pytest.mark.slow for place in range(len(calls))]
    cases = [
        pytest.param(call, id=name, marks=mark)
        for (name, call), mark in zip(calls.items(), marks, strict=True)
    ]
    return pytest.mark.parametrize("call", cases)


@each(
    2,
    matmul=lambda x: x @ x.t() - 6,
    centre=lambda x: (x - x.mean(0)) * 2**40,
    rotary=lambda x: torch.outer(x[0] * 1e4, 500.0 ** -torch.arange(4, dtype=x.dtype, device=x.device)).cos(),
    cumsum=lambda x: x.cumsum(1),
    norm=lambda x: x.norm(dim=1),
    einsum=lambda x: torch.einsum("ij,kj->k", x, x),
    order=lambda x: (x.argsort(stable=True), x.argmax(), x.unique(), x.median()),
    index_add=lambda x: x.index_add(0, x[:, 0].long(), x),
)
def test_float64_from_numpy_keeps_the_digits_that_float32_lacks(call):
    values = 1 + np.random.default_rng(0).permutation(24).reshape(4, 6) * 2.0**-40
    results = [call(torch.as_tensor(values, device=device)) for device in ("vk", "cpu")]
    assert_same(*results, rtol=1e-11, atol=1e-11)


@pytest.mark.slow
def test_loss_scaling_skips_the_steps_that_overflow():
    def train(weight, batches):
        optimizer = torch.optim.Adam([weight.requires_grad_()], lr=0.1)
        scaler = torch.amp.GradScaler(weight.device.type, init_scale=4.0, growth_interval=1)
        for batch in batches:
            optimizer.zero_grad()
            scaler.scale(weight.dot(batch)).backward()
            scaler.step(optimizer)
            scaler.update()
        return scaler.get_scale()

    batches = sample(5, 3)
    batches[1, 0], batches[3, 2] = NAN, 3e38
    check(train, sample(3), batches)


@each(
    3,
    addcmul=lambda out, x: out.addcmul_(x, x, value=0.5),
    mm=lambda out, x: torch.mm(x, x, out=out),
    cat=lambda out, x: torch.cat([x[:, :1], x[:, 1:]], 1, out=out),
    addcdiv=lambda out, x: out.addcdiv_(x, x + 9),
    lerp=lambda out, x: out.lerp_(x, 0.25),
    foreach=lambda out, x: torch._foreach_addcdiv_([out], [x], [x + 9]),
    addmm=lambda out, x: out.addmm_(x, x),
    bmm=lambda out, x: torch.bmm(x[None], x[None], out=out[None]),
    softmax=lambda out, x: torch.softmax(x, 0, out=out),
    silu=lambda out, x: F.silu(out, inplace=True),
    where=lambda out, x: torch.where(x > 0, x, out, out=out),
    cumsum=lambda out, x: out.cumsum_(0),
    tril=lambda out, x: out.tril_(),
    sum=lambda out, x: torch.sum(x, 0, out=out[1]),
    var=lambda out, x: torch.var(x, 0, out=out[:, 1]),
    sort=lambda out, x: torch.sort(out, 0, out=(out, x.long())),
    topk=lambda out, x: torch.topk(x, 2, out=(out[:, :2], x[:, :2].long())),
    median=lambda out, x: torch.median(x, 0, out=(out[2], x[0].long())),
    gather=lambda out, x: torch.gather(x, 0, x.argsort(0), out=out),
    scatter=lambda out, x: out.scatter_(1, x.argsort(1), x),
    masked_fill=lambda out, x: out.masked_fill_(x > 0, 7),
    masked_scatter=lambda out, x: out.masked_scatter_(x > 0, x),
    index_put=lambda out, x: out.index_put_((x > 0,), x[x > 0]),
    renorm=lambda out, x: out.renorm_(2, 0, 1.0),
    arange=lambda out, x: torch.arange(4, out=out[1]),
    linspace=lambda out, x: torch.linspace(0, 1, 4, out=out[:, 2]),
    eye=lambda out, x: torch.eye(4, out=out),
)
def test_an_output_with_gaps_is_written_and_its_gaps_are_not(call):
    check(lambda canvas, x: call(canvas[1:9:2, 2:6].t(), x), sample(10, 7), sample(4, 4, seed=1))


@each(
    2,
    arithmetic=lambda x: (x.abs(), -x, x + 1, x - x.flip(0), x * 3),
    order=lambda x: (x.sort(), x.topk(2), x.argmin(), x.amax()),
    clamp=lambda x: (x.clamp(-(2**24) - 1, 2**24 + 1), x.relu(), torch.maximum(x, x.flip(0))),
    rounding=lambda x: (x.floor(), x.round(), x.trunc(), x.sign()),
    division=lambda x: (x // 7, x % 7, x.div(3, rounding_mode="trunc")),
    equality=lambda x: (x == x[0], x > 2**24, torch.isin(x, x[:1]), x.unique(), x.mode().values, x.median()),
    search=lambda x: torch.searchsorted(x.sort().values, x),
    totals=lambda x: (x.sum(), x.cumsum(0), x.prod(), x.cummax(0), x.diff()),
    products=lambda x: (x.dot(x), x[None] @ x[:, None], x.pow(2)),
    choices=lambda x: (torch.where(x > 0, x, 2**24 + 1), x.masked_fill(x > 0, 2**24 + 1), F.pad(x, (1, 1))),
    scatter=lambda x: x.scatter_reduce(0, (x & 1).long(), x, "amax"),
)
@pytest.mark.parametrize("dtype", [pytest.param(torch.int32, marks=pytest.mark.slow), torch.int64])
def test_integers_are_never_narrowed_or_rounded(call, dtype):
    top = torch.iinfo(dtype).max
    check(call, torch.tensor([top - 1, top - 2, 2**24 + 1, 3 - top, -(2**24) - 3, top // 3], dtype=dtype))


@pytest.mark.parametrize("pinned", [False, True])
def test_a_non_blocking_upload_survives_the_reuse_of_its_source(pinned):
    uploads = [
        torch.full((n % 3 * 900 + 1,), float(n), pin_memory=pinned).to("vk", non_blocking=True)
        for n in range(30)
    ]
    assert all(upload.cpu().eq(n).all() for n, upload in enumerate(uploads))


@each(
    1,
    uniform=lambda x: x.uniform_(),
    normal=lambda x: x.normal_(),
    exponential=lambda x: x.exponential_(),
    integers=lambda x: x.random_(1000),
    bernoulli=lambda x: x.bernoulli_(),
    dropout=lambda x: F.dropout(x),
    randperm=lambda x: torch.randperm(64, device=x.device),
    multinomial=lambda x: x.multinomial(20),
    poisson=lambda x: torch.poisson(x),
    gamma=lambda x: torch._standard_gamma(x),
)
def test_draws_resume_from_a_saved_state_and_then_move_on(call):
    def draw():
        return call(torch.ones(64, device="vk")).tolist()

    torch.manual_seed(5)
    first = draw()
    with torch.random.fork_rng(devices=[0], device_type="vk"):
        second, third = draw(), draw()
    assert [draw(), draw()] == [second, third]
    assert first != second != third
    torch.manual_seed(5)
    assert draw() == first


@each(
    1,
    mul=lambda x, flags: (x * flags, flags * x, x.mul_(flags)),
    add=lambda x, flags: (flags + x, x.add_(flags), flags + flags, flags + 1, flags * 2.5),
    div=lambda x, flags: (flags / x, x.int() / 2),
    zero_dim=lambda x, flags: (flags * x[0, 0], x * x[0, 0].double(), flags.int() * x[0, 0].cpu()),
    pow=lambda x, flags: (x**flags, 2**flags),
    where=lambda x, flags: (torch.where(flags, x, flags), torch.where(flags, 1, 0.5)),
    join=lambda x, flags: (torch.cat([flags, x]), torch.stack([x, flags.long()])),
    extremes=lambda x, flags: (torch.maximum(x, flags), flags.long().clamp(0.25, 0.75), x > flags),
)
@pytest.mark.parametrize("dtype", [torch.float16, pytest.param(torch.float64, marks=pytest.mark.slow)])
def test_mixed_dtypes_promote_as_on_the_cpu(call, dtype):
    check(call, sample(3, 5, dtype=dtype) * 9, sample(3, 5, dtype=torch.bool))


@each(
    2,
    index_put=lambda view, i, x: view.index_put_((i,), x, accumulate=True),
    index_fill=lambda view, i, x: view.index_fill_(0, i, 1),
    scatter_add=lambda view, i, x: view.scatter_add_(0, i, x),
    scatter_reduce=lambda view, i, x: view.scatter_reduce_(0, i, x, "amax"),
    index_add=lambda view, i, x: view.index_add_(0, i, x),
    index_copy=lambda view, i, x: view.index_copy_(0, i, x),
    put=lambda view, i, x: view.put_(i, x, accumulate=True),
    masked_scatter=lambda view, i, x: view.masked_scatter_(i[:6] > 1, x),
    cat=lambda view, i, x: torch.cat([x[:1], x[4:9]], out=view),
)
@pytest.mark.parametrize("dtype", [torch.bool, pytest.param(torch.int16, marks=pytest.mark.slow)])
@pytest.mark.parametrize("count", [9, pytest.param(1100, marks=pytest.mark.slow)])
def test_updates_of_a_view_inside_a_word_spare_its_neighbours(call, dtype, count):
    places = sample(count, dtype=torch.int64) % 6
    for start in (1, 2, 3):
        arguments = (torch.zeros(12, dtype=dtype), places, sample(count, dtype=dtype, seed=1))
        check(lambda base, i, x, start=start: call(base[start : start + 6], i, x), *arguments)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("embedding", lambda x, i: F.embedding(i, x)),
        ("embedding_renorm_", lambda x, i: F.embedding(i, x, max_norm=1.0)),
        (
            "embedding_dense_backward",
            lambda x, i: torch.ops.aten.embedding_dense_backward(x[:2], i, 4, -1, False),
        ),
        ("embedding_bag", lambda x, i: F.embedding_bag(i[None], x)),
        ("index_select", lambda x, i: x[:, :0].index_select(0, i)),
        ("index_copy", lambda x, i: x.index_copy(0, i, x[:2])),
        ("index_fill", lambda x, i: x.index_fill(0, i, 1)),
        ("index_reduce", lambda x, i: x.index_reduce(0, i, x[:2], "amax")),
        ("take", lambda x, i: x[:, 0].take(i)),
        ("put", lambda x, i: x[:, 0].put(i, x[0, :2])),
        ("scatter_add", lambda x, i: x[:, 0].long().scatter_add(0, i, i)),
        ("scatter", lambda x, i: F.one_hot(i, 4)),
        ("searchsorted", lambda x, i: torch.searchsorted(x[0, :2], x, sorter=i)),
    ],
)
def test_an_index_out_of_range_raises_and_names_the_operator(name, call):
    x = torch.ones(4, 3, device="vk")
    for bad in (4, -5, 2**32):
        with pytest.raises(IndexError, match=f"^{name}: index {bad} is out of bounds"):
            call(x, torch.tensor([1, bad], device="vk"))
            x.cpu()
    assert x[0].sum().item() == 3


@each(
    1,
    cumsum=lambda x: (x.cumsum(0), x.t().cumsum(1)),
    sum=lambda x: (x.sum(0), x.sum(), x.nansum(), x.count_nonzero(0)),
    counts=lambda x: (x.nonzero(), x.unique(return_counts=True), x.mode(0).values),
    positions=lambda x: (x.max(0), x.cummax(0), x.sort(dim=0, stable=True)),
    truth=lambda x: (x.all(0), x.any(0), x[:256].any(0)),
)
@pytest.mark.parametrize("dtype", [torch.bool, pytest.param(torch.uint8, marks=pytest.mark.slow)])
def test_counts_of_narrow_types_pass_a_byte(call, dtype):
    x = torch.ones(900, 2, dtype=dtype)
    x[:400, 1] = 0
    check(call, x)


@pytest.mark.parametrize("dtype", [torch.float16, pytest.param(torch.bfloat16, marks=pytest.mark.slow)])
def test_sums_of_half_types_neither_stall_nor_overflow(dtype):
    check(lambda x: (x.mean(), x.norm(), (x / 64).cumsum(0), x.var()), sample(5000, dtype=dtype) + 300)


@each(
    2,
    sort=lambda x: (x.sort(stable=True), x.sort(stable=True, descending=True)),
    topk=lambda x: (x.topk(5).values, x.topk(5, largest=False).values),
    ranks=lambda x: (x.kthvalue(38).values, x.median(0), x.nanmedian(0)),
    extremes=lambda x: (x.max(0), x.min(0), x.argmax(), x.argmin(), x.aminmax()),
    running=lambda x: (x.cummax(0), x.cummin(0)),
    search=lambda x: (torch.searchsorted(x.sort().values, x), torch.isin(x, x), x.unique()),
    quantile=lambda x: (x.float().quantile(0.5), x.float().nanquantile(0.5)),
    clamp=lambda x: (x.clamp(-1, 1), x.clamp_min(0), x.clamp_max(0), x.clamp(x.flip(0)), x.clamp(NAN)),
    pairs=lambda x: (torch.maximum(x, x.flip(0)), torch.minimum(x, x.flip(0)), torch.fmax(x, x.flip(0))),
    activations=lambda x: (x.relu(), F.relu6(x), F.hardtanh(x), F.leaky_relu(x), x.tanh(), x.sigmoid()),
    pooling=lambda x: (F.max_pool1d(x[None], 3), F.adaptive_max_pool1d(x[None], 7)),
    scatter=lambda x: x[:2].scatter_reduce(0, (x > 0).long(), x, "amin"),
    truth=lambda x: (x.bool(), x.nonzero(), x == x, x.sign(), x.norm(INF)),
)
@pytest.mark.parametrize(
    "dtype",
    [torch.float32, *(pytest.param(it, marks=pytest.mark.slow) for it in (torch.float16, torch.float64))],
)
def test_nan_of_either_sign_follows_the_cpu(call, dtype):
    x = sample(40, dtype=dtype)
    x[[3, 9, 20, 35]] = torch.tensor([NAN, INF, -INF, NAN], dtype=dtype)
    x[3] = x[3].copysign(torch.tensor(-1.0))
    check(call, x)


@each(
    2,
    linear=lambda x, bias: F.linear(x, x.new_ones(3, 0), bias),
    reductions=lambda x, bias: (x.sum(1) + bias, x.prod(1), x.mean(1), x.norm(dim=1), x.logsumexp(1)),
    products=lambda x, bias: (x @ x.t() + bias, x[None] @ x.t()[None], x.t() @ bias, x[0].dot(x[1])),
    empty_batch=lambda x, bias: (F.linear(x.t(), bias[None], bias[:1]), F.layer_norm(x.t(), [3], bias, bias)),
    convolution=lambda x, bias: F.conv1d(x.t()[:, None], bias.view(3, 1, 1), bias),
    scans=lambda x, bias: (x.cumsum(1), x.softmax(1), x.sort(1).values, x.topk(0).values, x.cummax(1).values),
    moves=lambda x, bias: (
        torch.cat([x, bias[:, None]], 1),
        x.flip(1),
        x.roll(1, 1),
        x.tril(),
        F.pad(x, (1, 1)),
    ),
    indices=lambda x, bias: (
        bias[x.long()],
        F.embedding(x.long(), bias[None]),
        bias.index_add(0, x[0].long(), x[0]),
    ),
    zero_dim=lambda x, bias: (
        bias[0].cumsum(0),
        bias[0].softmax(0),
        bias[0].sort().values,
        bias[0].median(0).values,
    ),
)
def test_empty_and_zero_dim_tensors_have_results_and_gradients(call):
    check(call, torch.zeros(3, 0), sample(3), grad=True)


@each(
    1,
    cross_entropy=lambda x, y, **how: F.cross_entropy(x, y.argmax(1), ignore_index=2, **how),
    smoothed=lambda x, y, **how: F.cross_entropy(x, y.argmax(1), y[0].detach(), label_smoothing=0.1, **how),
    spatial=lambda x, y, **how: F.nll_loss(x.view(2, 3, 2, 2), y.view(2, 3, 2, 2).argmax(1), **how),
    mse=F.mse_loss,
    l1=F.l1_loss,
    huber=F.huber_loss,
    smooth_l1=F.smooth_l1_loss,
    logits=F.binary_cross_entropy_with_logits,
    probabilities=lambda x, y, **how: F.binary_cross_entropy(x.sigmoid(), y, **how),
    kl_div=F.kl_div,
)
def test_an_unreduced_loss_passes_on_each_gradient(call):
    check(lambda x, y: call(x, y, reduction="none"), sample(6, 4), sample(6, 4, seed=1).sigmoid(), grad=True)


@each(
    1,
    linear=lambda: torch.nn.Linear(4, 4),
    convolution=lambda: torch.nn.Conv1d(3, 3, 2),
    batch_norm=lambda: torch.nn.BatchNorm1d(3),
    recurrent=lambda: torch.nn.GRU(4, 2),
    transformer=lambda: torch.nn.TransformerEncoderLayer(4, 2, 8, batch_first=True),
)
def test_layers_run_on_inference_tensors(call):
    def infer(x):
        torch.manual_seed(0)
        layer = call().eval().to(x.device)
        with torch.inference_mode():
            made_here = x.clone()
            made_here[:, 1].mul_(2)
            return layer(made_here), made_here.is_inference()

    check(infer, sample(2, 3, 4))


@each(
    1,
    pad=lambda x: (F.pad(x, (1, 2), value=-1), F.pad(x[None, None], (2, 0, 1, 0))),
    pad_modes=lambda x: [F.pad(x[None], (3, 3), mode) for mode in ("reflect", "replicate", "circular")],
    moves=lambda x: (x.flip(0), x.roll(5), x.repeat(2), torch.cat([x[:9], x, x[:9]]), x.repeat_interleave(2)),
    indices=lambda x: (x[x.long()], x.scatter(0, x.long(), x), x[x > 5], x.long().bincount()),
    positions=lambda x: (x.argmax(), x.sort(), x.topk(70), x.median(0), x.cummax(0), x.unique()),
    totals=lambda x: (x.long().cumsum(0), x.sum(), x.std(), x.softmax(0)),
    channels=lambda x: F.conv1d(x.new_ones(1, 1, 2), x.view(-1, 1, 1)),
    windows=lambda x: (F.max_pool1d(x[None], 2, return_indices=True), F.conv1d(x[None], x.new_ones(1, 1, 2))),
    batches=lambda x: x.view(-1, 1, 1) @ x.new_ones(len(x), 1, 1),
)
def test_extents_beyond_16_bits(call):
    check(call, torch.randperm(2**16 + 77, generator=torch.Generator().manual_seed(0)).float())
