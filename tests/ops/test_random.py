"""Random numbers: their exact bits, the generator's state, and each distribution's shape."""

import math

import pytest
import torch
from support import assert_same, sample
from torch import distributions
from torch.utils.checkpoint import checkpoint

slow = pytest.mark.slow
COUNT = 20000
WIDTHS = [torch.float32, pytest.param(torch.float64, marks=slow)]
MASK = 2**32 - 1


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(7)


def philox(counter, key):
    (a, b, c, d), (low, high) = counter, key
    for _ in range(10):
        first, second = 0xD2511F53 * a, 0xCD9E8D57 * c
        a, b, c, d = second >> 32 ^ b ^ low, second & MASK, first >> 32 ^ d ^ high, first & MASK
        low, high = (low + 0x9E3779B9) & MASK, (high + 0xBB67AE85) & MASK
    return a | b << 32, c | d << 32


def stream(seed, offset, count):
    return [philox((i, 0, offset & MASK, offset >> 32), (seed & MASK, seed >> 32)) for i in range(count)]


@pytest.mark.core
def test_draws_are_philox():
    assert philox((0, 0, 0, 0), (0, 0)) == (0xE169C58D_6627E8D5, 0x9B00DBD8_BC57AC4C)  # from Random123
    seed = 0x1234_5678_9ABC_DEF0
    torch.manual_seed(seed)
    assert torch.rand(50, device="vk").tolist() == [(x >> 40) / 2**24 for x, _ in stream(seed, 0, 50)]
    doubles = torch.rand(50, dtype=torch.float64, device="vk")
    assert doubles.tolist() == [(x >> 11) / 2**53 for x, _ in stream(seed, 4, 50)]
    for offset, count in [(8, 10), (12, 3 * 2**61)]:
        expected = [((x << 64 | y) * count >> 128) - 5 for x, y in stream(seed, offset, 50)]
        assert torch.randint(-5, count - 5, (50,), device="vk").tolist() == expected


@pytest.mark.parametrize(("dtype", "bits"), [(torch.float32, 24), (torch.float64, 53)], ids=str)
def test_normal_draws_are_box_and_mullers(dtype, bits):
    pairs = torch.tensor([[word >> 64 - bits for word in pair] for pair in stream(7, 0, 200)])
    radius, turn = (pairs.double() / 2**bits).T
    expected = (-2 * torch.log1p(-radius)).sqrt() * torch.cos(2 * math.pi * turn)
    assert_same(torch.randn(200, dtype=dtype, device="vk"), expected.to(dtype))


def test_a_version_1_state_still_loads():
    stored = bytes.fromhex("766b7267 01000000 2a00000000000000 0800000001000000")
    generator = torch.Generator("vk").set_state(torch.tensor(list(stored), dtype=torch.uint8))
    assert bytes(generator.get_state().tolist()) == stored
    expected = [(x >> 40) / 2**24 for x, _ in stream(42, 2**32 + 8, 9)]
    assert torch.rand(9, device="vk", generator=generator).tolist() == expected


def test_draws_do_not_depend_on_layout(every_plan):
    state = torch.vk.get_rng_state()
    expected = torch.rand(6, 7, device="vk")
    torch.vk.set_rng_state(state)
    assert_same(torch.empty(7, 12, device="vk").T[::2].uniform_(), expected, exact=True)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_replays_dropout(reentrant):
    x = torch.ones(500, device="vk", requires_grad=True)
    y = checkpoint(lambda x: torch.nn.functional.dropout(x, 0.5) * x, x, use_reentrant=reentrant)
    torch.rand(3, device="vk")
    y.sum().backward()
    assert_same(x.grad, 2 * y, exact=True)


def assert_follows(draws, cdf):
    """Kolmogorov and Smirnov's test, at a level of about 0.0001."""
    levels = cdf(draws.cpu().double().flatten().sort().values)
    steps = (torch.arange(len(levels)) + 0.5) / len(levels)
    assert (levels - steps).abs().max() < 2.2 / math.sqrt(len(levels))


def assert_counts_follow(draws, chances, first=0):
    """Pearson's test, within four standard deviations, with the rare values pooled."""
    draws = draws.cpu().flatten()
    assert torch.equal(draws, draws.round())
    counts = torch.bincount(draws.long() - first, minlength=len(chances))
    expected = chances.double() * len(draws)
    assert not counts[expected == 0].any()
    usual = expected >= 10
    assert counts[~usual].sum() <= 2 * expected[~usual].sum() + 10
    statistic = ((counts - expected).square() / expected)[usual].sum()
    assert statistic < usual.sum() + 4 * (2 * usual.sum()).sqrt() + 4


def blank(dtype=torch.float32):
    return torch.empty(COUNT, dtype=dtype, device="vk")


@pytest.mark.parametrize("dtype", WIDTHS)
@pytest.mark.parametrize(
    ("method", "arguments", "law"),
    [
        ("uniform_", (-2.0, 3.0), distributions.Uniform),
        ("normal_", (1.0, 2.0), distributions.Normal),
        ("log_normal_", (0.5, 0.7), distributions.LogNormal),
        ("exponential_", (3.0,), distributions.Exponential),
        ("cauchy_", (1.0, 0.5), distributions.Cauchy),
    ],
)
def test_continuous(method, arguments, law, dtype):
    assert_follows(getattr(blank(dtype), method)(*arguments), law(*arguments).cdf)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_uniform_excludes_its_end(dtype):
    assert blank(dtype).uniform_(1, 2).max() < 2


def test_discrete():
    assert_counts_follow(blank().bernoulli_(0.3), torch.tensor([0.7, 0.3]))
    assert_counts_follow(blank().fill_(0.9).bernoulli(), torch.tensor([0.1, 0.9]))
    assert_counts_follow(blank().random_(-3, 4), torch.full((7,), 1 / 7), first=-3)
    for dtype in (torch.float32, torch.int32):
        assert_counts_follow(blank(dtype).geometric_(0.2), 0.2 * 0.8 ** torch.arange(200), first=1)


@pytest.mark.parametrize("dtype", WIDTHS)
def test_gamma(dtype):
    for shape in torch.tensor([0.2, 1, 4.5, 1e6]).double():
        draws = torch._standard_gamma(blank(dtype).fill_(shape))
        assert_follows(draws, distributions.Gamma(shape, 1.0).cdf)
    assert torch._standard_gamma(blank(dtype).fill_(1e-4)).min() > 0


def test_dirichlet():
    draws = torch._sample_dirichlet(torch.tensor([1, 0.5, 2.5], device="vk").expand(COUNT, 3))
    assert_follows(draws[:, 0], lambda x: 1 - (1 - x) ** 3)
    corners = torch._sample_dirichlet(torch.full((100, 3), 1e-4, device="vk")).cpu()
    assert_same(corners.sum(1), torch.ones(100))
    assert ((corners > 0) & (corners < 1)).all()


@pytest.mark.parametrize("dtype", WIDTHS)
def test_poisson(dtype):
    for rate in torch.tensor([0, 0.3, 9.9, 10, 250, 1e6]).double():
        values = torch.arange(int(2 * rate) + 50)
        chances = distributions.Poisson(rate).log_prob(values.double()).exp()
        assert_counts_follow(torch.poisson(blank(dtype).fill_(rate)), chances)


@pytest.mark.parametrize("dtype", WIDTHS)
def test_binomial(dtype):
    for count, p in [(0, 0.5), (7, 0.3), (20, 0.5), (30, 0.95), (1000, 0.8), (10**9, 2e-8)]:
        law = distributions.Binomial(count, torch.tensor(p, dtype=torch.float64))
        chances = law.log_prob(torch.arange(min(count, 1000) + 1).double()).exp()
        assert_counts_follow(torch.binomial(blank(dtype).fill_(count), blank(dtype).fill_(p)), chances)
    ends = torch.tensor([0, 1], dtype=dtype, device="vk")
    assert torch.binomial(torch.full_like(ends, 50), ends).tolist() == [0, 50]


def slope_at_fixed_quantile(cdf, log_density, shape):
    step = 1e-5 * shape.sqrt().minimum(shape)
    return (cdf(shape - step) - cdf(shape + step)) / (2 * step) / log_density.exp()


@pytest.mark.parametrize("dtype", WIDTHS)
def test_gamma_gradient(dtype):
    shape = torch.tensor([0.1, 0.5, 1, 3, 15], dtype=dtype).repeat(40)
    x = torch._standard_gamma(shape)
    log_density = distributions.Gamma(shape.double(), 1.0).log_prob(x.double())
    exact = slope_at_fixed_quantile(lambda a: torch.igamma(a, x.double()), log_density, shape.double())
    actual = torch._standard_gamma_grad(shape.to("vk"), x.to("vk"))
    assert_same(actual.double(), exact, rtol=2e-5 if dtype == torch.float32 else 1e-7, atol=1e-30)
    large = torch.tensor([1e3, 1e6], dtype=dtype).repeat(20)
    x = torch._standard_gamma(large)
    actual = torch._standard_gamma_grad(large.to("vk"), x.to("vk"))
    assert_same(actual, torch._standard_gamma_grad(large, x), rtol=1e-3, atol=0)


@pytest.mark.parametrize("dtype", WIDTHS)
def test_dirichlet_gradient(dtype):
    shapes = torch.cartesian_prod(*[torch.tensor([0.25, 1, 4, 30, 300], dtype=dtype)] * 2).repeat(8, 1)
    x, shape, total = torch._sample_dirichlet(shapes)[:, 0], shapes[:, 0], shapes.sum(1)
    actual = torch._dirichlet_grad(x.to("vk"), shape.to("vk"), total.to("vk")).cpu()
    # The CPU approximates it. Beta(a, 1) has the cdf x^a, and so an exact answer.
    expected = torch._dirichlet_grad(x.double(), shape.double(), total.double())
    assert_same(actual.double(), expected, rtol=2e-2, atol=0)
    exact = -x.double() * x.double().log() / shape / (1 - x.double())
    simple = shapes[:, 1] == 1
    assert_same(actual[simple].double(), exact[simple], rtol=1e-4 if dtype == torch.float32 else 1e-9, atol=0)


@pytest.mark.core
def test_randperm():
    assert torch.randperm(1000, device="vk").sort().values.tolist() == list(range(1000))
    assert torch.randperm(0, device="vk").shape == (0,)
    places = torch.randperm(COUNT, device="vk", dtype=torch.int32)
    assert_follows(places[: COUNT // 10], lambda x: x / COUNT)


WEIGHTS = torch.tensor([0, 4, 1, 0, 2.5, 0.5, 0])


@pytest.mark.parametrize("dtype", [torch.float32, pytest.param(torch.float16, marks=slow), WIDTHS[1]])
def test_multinomial(dtype):
    weights, chances = WEIGHTS.to("vk", dtype), WEIGHTS / 8
    assert_counts_follow(weights.multinomial(COUNT, replacement=True), chances)
    assert_counts_follow(weights.expand(COUNT, 7).multinomial(1), chances)
    first, second = weights.expand(COUNT, 7).multinomial(2).T
    pairs = (chances / (1 - chances)).outer(chances).fill_diagonal_(0)
    assert_counts_follow(first * 7 + second, pairs.flatten())


@pytest.mark.parametrize("replacement", [False, True])
@pytest.mark.parametrize("row", [[1, -1, 1], [1, math.nan, 1], [1, math.inf, 1], [0, 0, 0]])
def test_multinomial_refuses_bad_weights(row, replacement):
    with pytest.raises(RuntimeError, match=r"multinomial: (probability tensor|invalid)"):
        torch.tensor([[1.0, 1, 1], row], device="vk").multinomial(2, replacement).cpu()


def test_poisson_refuses_a_negative_rate():
    with pytest.raises(RuntimeError, match="poisson: invalid"):
        torch.poisson(blank().fill_(-1)).cpu()


@pytest.mark.parametrize("dtype", [torch.float32, pytest.param(torch.bfloat16, marks=slow)])
def test_dropout(dtype):
    x = sample(10, 20, 10, 10, dtype=dtype).to("vk", memory_format=torch.channels_last).requires_grad_()
    y, mask = torch.native_dropout(x, 0.25, True)
    assert y.stride() == x.stride()
    assert_counts_follow(mask.int(), torch.tensor([0.25, 0.75]))
    assert_same(y, x.cpu() * mask.cpu() / 0.75)
    assert_same(torch.autograd.grad(y, x, x.detach())[0], y)
    assert not torch.native_dropout(x, 1, True)[0].any()
    assert_same(torch.native_dropout(x, 0.5, False), (x, torch.ones_like(mask)), exact=True)
