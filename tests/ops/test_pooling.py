"""Pooling, padding, patches and distances."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from support import assert_same, check, sample

slow = pytest.mark.slow
WINDOWS = {"kernel_size": (3, 2), "stride": (2, 3), "padding": 1, "ceil_mode": True}
IMAGES = sample(2, 3, 7, 9)
VOLUMES = sample(2, 2, 5, 6, 7)


@pytest.mark.core
def test_max_pool():
    check(partial(F.max_pool2d, dilation=(1, 2), return_indices=True, **WINDOWS), IMAGES, grad=True)


@pytest.mark.parametrize("size", [6, 40])
def test_max_pool_takes_the_last_nan_and_the_first_of_equals(size):
    x = torch.zeros(1, 4, size, size)
    x[0, 0, 1, 1] = x[0, 0, 2, 0] = torch.nan
    x[0, 1] = -torch.inf
    x[0, 2, 2, 1] = x[0, 2, 1, 2] = 5
    check(partial(F.max_pool2d, kernel_size=size // 2, return_indices=True), x, exact=True)


def test_max_pool_of_negative_integers():
    check(partial(F.max_pool2d, **WINDOWS), sample(2, 7, 9, dtype=torch.int8).clamp(max=-1), exact=True)


@pytest.mark.parametrize("options", [{}, {"count_include_pad": False}, {"divisor_override": -5}], ids=str)
def test_avg_pool(options):
    check(partial(F.avg_pool2d, **WINDOWS, **options), IMAGES, grad=True)


@pytest.mark.parametrize("pool", [F.adaptive_avg_pool2d, F.adaptive_max_pool2d])
@pytest.mark.parametrize("size", [(3, 4), (10, 20)])
def test_adaptive(pool, size):
    check(partial(pool, output_size=size), IMAGES, grad=True)


@slow
@pytest.mark.parametrize("pool", [F.max_pool3d, F.avg_pool3d, F.adaptive_avg_pool3d, F.adaptive_max_pool3d])
def test_volumes(pool):
    check(lambda x: pool(x, (2, 3, 4)), VOLUMES, grad=True)


@slow
@pytest.mark.parametrize("pool", [F.adaptive_avg_pool2d, F.adaptive_max_pool2d])
def test_huge_windows(every_plan, pool):
    check(partial(pool, output_size=(1, 2)), sample(1, 2, 300, 501), grad=True)


def test_channels_last_is_kept():
    def run(x):
        results = (
            F.max_pool2d(x, 2),
            F.pad(x, [1] * 4, "reflect"),
            F.pixel_shuffle(x, 2),
            F.channel_shuffle(x, 2),
        )
        return results, [y.stride() for y in results]

    check(run, sample(2, 8, 4, 6).contiguous(memory_format=torch.channels_last), exact=True)


@pytest.mark.parametrize(
    "x", [IMAGES, pytest.param(VOLUMES, marks=slow), pytest.param(IMAGES.half(), marks=slow)]
)
def test_fractional_max_pool(x):
    rank = x.dim() - 2
    pool = partial(getattr(F, f"fractional_max_pool{rank}d"), return_indices=True)
    shifts = sample(*x.shape[:2], rank).sigmoid().to(x.dtype)
    check(lambda x: pool(x, 2, (3, 4, 5)[:rank], _random_samples=shifts.to(x.device)), x, grad=True)


def test_max_unpool():
    values, indices = F.max_pool2d(IMAGES, 2, return_indices=True)
    check(partial(F.max_unpool2d, kernel_size=2, output_size=(7, 9)), values, indices, grad=True)
    with pytest.raises((IndexError, RuntimeError), match="max_unpool2d"):
        F.max_unpool2d(values.to("vk"), indices.to("vk") + 60, 2).cpu()


@pytest.mark.parametrize("mode", ["reflect", "replicate"])
@pytest.mark.parametrize("amounts", [(8, 8, 0, 6), (-2, 3, 4, -1)])
def test_padding(mode, amounts):
    check(partial(F.pad, pad=amounts, mode=mode), IMAGES, grad=True)


def test_replicating_one_element():
    check(partial(F.pad, pad=(2, 3, 1, 0), mode="replicate"), sample(2, 3, 1, 1), grad=True)


def test_unfold_and_fold():
    check(partial(F.unfold, kernel_size=(2, 3), dilation=(2, 1), padding=1, stride=(1, 2)), IMAGES, grad=True)


@pytest.mark.parametrize(("dim", "size", "step"), [(2, 3, 2), (-1, 2, 4), (0, 2, 9)])
def test_gradient_of_sliding_views(dim, size, step):
    check(lambda x: x.unfold(dim, size, step), IMAGES, grad=True)


@pytest.mark.parametrize("p", [2, *(pytest.param(p, marks=slow) for p in (0, 0.5, 1, 3, torch.inf))])
def test_distances(p):
    points = sample(6, 5)
    points[4] = points[1]
    # Below p = 1, a gradient is a sum of terms of about 60 that cancel.
    bounds = {"rtol": 1e-6, "atol": 3e-5} if p == 0.5 else {}
    check(partial(torch.cdist, p=p), sample(2, 1, 4, 5), points.expand(3, 6, 5).clone(), grad=True, **bounds)
    check(partial(torch.pdist, p=p), points, grad=True)


def test_cropping_everything_gives_a_zero_gradient():
    x = IMAGES.to("vk").requires_grad_()
    F.pad(x, (1, 1, -7, 0), "reflect").sum().backward()
    assert torch.equal(x.grad.cpu(), torch.zeros_like(IMAGES))


def test_distances_without_pairs_or_features():
    check(torch.cdist, sample(3, 0), sample(2, 0), grad=True)
    check(torch.cdist, sample(3, 2), sample(0, 2), grad=True)
    check(torch.pdist, sample(1, 4))


def test_adaptive_pooling_without_channels():
    check(partial(F.adaptive_avg_pool2d, output_size=3), sample(0, 4, 6), grad=True)


def test_replicating_into_nothing_raises():
    with pytest.raises(RuntimeError, match="replication_pad"):
        F.pad(IMAGES.to("vk"), (1, 1, -7, 0), "replicate")


@pytest.mark.parametrize(
    ("taps", "stride", "dilation", "padding"),
    [(4, 4, 1, 0), (2, 5, 1, 1), (3, 1, 6, 1), (4, 3, 5, 2), (4, 6, 4, 1), (5, 2, 2, 2), (3, 7, 3, 0)],
)
def test_elements_find_the_windows_that_cover_them(taps, stride, dilation, padding):
    window = {"kernel_size": (taps, 3), "stride": stride, "dilation": (dilation, 2), "padding": (padding, 1)}
    check(partial(F.unfold, **window), sample(2, 2, 41, 19), grad=True)
    check(partial(F.max_pool2d, **window), sample(2, 2, 41, 19), grad=True)


@pytest.mark.parametrize(
    "pool",
    [
        partial(F.max_pool2d, kernel_size=17, stride=1, padding=3),
        partial(F.adaptive_max_pool2d, output_size=(500, 600)),
    ],
)
def test_maxima_under_very_many_windows(pool):
    check(pool, sample(2, 30, 31, dtype=torch.float64), grad=True)


@pytest.mark.parametrize(
    "amounts", [(300, 17), (40, -3), (-4, 300), (-8, 20), (20, -8), (-12, 30), (30, -12)]
)
def test_replicating_far(amounts):
    check(partial(F.pad, pad=amounts, mode="replicate"), sample(2, 3, 9, dtype=torch.float64), grad=True)


def test_an_unbatched_volume_keeps_its_channels_last():
    volume = sample(4, 6, 4, 3).permute(3, 0, 1, 2)
    check(lambda x: F.max_pool3d(x, 2), volume, grad=True)
    assert [it.stride(0) for it in F.max_pool3d(volume.to("vk"), 2, return_indices=True)] == [1, 1]
    pool = torch.compile(lambda x: F.max_pool3d(x, 2) + 1)
    assert_same(pool(volume.to("vk")), F.max_pool3d(volume, 2) + 1)
