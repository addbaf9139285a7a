"""Resizing and grid sampling."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from support import check, sample

slow = pytest.mark.slow
CLOSE = {"rtol": 1e-5, "atol": 1e-5}
FILTERS = [
    *({"mode": mode, "align_corners": align} for mode in ("bilinear", "bicubic") for align in (False, True)),
    *({"mode": mode, "antialias": True} for mode in ("bilinear", "bicubic")),
]
if hasattr(torch.ops.aten, "_upsample_lanczos2d_aa"):
    FILTERS.append({"mode": "lanczos", "antialias": True})
RESIZES = [{"size": (5, 31)}, {"size": (1, 13)}, {"scale_factor": (1.05, 0.37)}]


@pytest.mark.core
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_nearest_picks_the_same_element(mode):
    for size in (3, 10, 14, 26, 46, 82, 125):
        x = torch.arange(2.0 * size).view(1, 1, 2, size)
        for to in (1, 7, 21, 22, 41, 44, 74, 110, 141, 164, 287):
            check(partial(F.interpolate, size=(3, to), mode=mode), x, grad=True, **CLOSE)
        for factor in (0.7, 1.05, 2.05, 3.3):
            check(partial(F.interpolate, scale_factor=factor, mode=mode), x, grad=True, **CLOSE)


@pytest.mark.parametrize("options", FILTERS, ids=str)
def test_filters(options):
    for resize in RESIZES:
        check(partial(F.interpolate, **options, **resize), sample(2, 3, 11, 13), grad=True, **CLOSE)


@pytest.mark.parametrize("options", FILTERS, ids=str)
def test_positions_far_from_the_origin_round_alike(options):
    check(partial(F.interpolate, size=(2, 1777), **options), sample(1, 1, 2, 1000), grad=True, **CLOSE)


@pytest.mark.parametrize("options", [{"mode": "nearest"}, *FILTERS], ids=str)
def test_bytes(options):
    x = (sample(2, 3, 11, 13) * 200).clamp(0, 255).byte()
    for resize in RESIZES:
        check(partial(F.interpolate, **options, **resize), x, exact=True)


@slow
@pytest.mark.parametrize(("mode", "shape"), [("linear", (2, 3, 7)), ("trilinear", (1, 2, 3, 4, 5))])
def test_other_ranks_in_doubles(every_plan, mode, shape):
    check(partial(F.interpolate, scale_factor=1.7, mode=mode), sample(*shape, dtype=torch.float64), grad=True)


@slow
def test_extreme_ratios():
    check(
        partial(F.interpolate, size=(2, 3), mode="bilinear", antialias=True), sample(1, 1, 3, 9000), **CLOSE
    )
    check(partial(F.interpolate, size=5000, mode="linear"), sample(1, 2, 2), grad=True, rtol=1e-4, atol=1e-4)


def grid_cases():
    every_mode = ("bilinear", "nearest", "bicubic")
    for rank, modes in ((2, every_mode), (3, every_mode if torch.__version__ >= "2.15" else every_mode[:2])):
        for i, mode in enumerate(modes):
            for j, padding in enumerate(("zeros", "border", "reflection")):
                for align in (False, True):
                    quick = rank == 2 and i == j and align == (i == 1)
                    yield pytest.param(rank, mode, padding, align, marks=() if quick else slow)


@pytest.mark.parametrize(("rank", "mode", "padding", "align"), list(grid_cases()))
def test_grid_sample(rank, mode, padding, align):
    function = partial(F.grid_sample, mode=mode, padding_mode=padding, align_corners=align)
    grid = sample(2, *(4, 3, 2)[:rank], rank) * 1.5
    for sizes in ((5, 6, 4), (1, 2, 3)):
        check(function, sample(2, 3, *sizes[:rank]), grid, grad=True, rtol=1e-4, atol=1e-4)


def test_grid_sample_far_outside():
    grid = torch.tensor([1e30, -1e10, torch.inf, torch.nan, 0.5]).view(1, 1, 5, 1).expand(1, 1, 5, 2)
    check(partial(F.grid_sample, align_corners=False), sample(1, 2, 4, 4), grid)


@slow
def test_grid_sample_rounds_ties_alike():
    for size in (6, 10, 14, 50):
        grid = F.affine_grid(torch.eye(2, 3)[None], (1, 1, size // 2, size // 2), align_corners=False)
        check(partial(F.grid_sample, mode="nearest", align_corners=False), sample(1, 1, size, size), grid)


@slow
def test_grid_sample_with_many_points_and_channels():
    function = partial(F.grid_sample, align_corners=False)
    check(function, sample(2, 70, 5, 6), sample(2, 20, 20, 2), grad=True, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_tables_are_sent_once_and_kept_until_the_cache_is_emptied(mode):
    x = sample(1, 2, 30, 20).to("vk").requires_grad_()

    def bytes_sent():
        before = torch.vk.stats()["transferred_bytes"]
        with torch.autograd.set_multithreading_enabled(False):  # its thread would free the gradient late
            torch.autograd.grad(F.interpolate(x, (41, 53), mode=mode).sum(), x)
        return torch.vk.stats()["transferred_bytes"] - before

    torch.vk.empty_cache()
    allocated = torch.vk.memory_allocated()
    assert bytes_sent() > 0
    assert bytes_sent() == 0
    torch.vk.empty_cache()
    assert torch.vk.memory_allocated() == allocated


def test_equal_sizes_with_other_options_have_their_own_tables():
    for options in ({"size": 17}, {"scale_factor": 1.79}, {"size": 17, "align_corners": True}):
        check(partial(F.interpolate, mode="linear", **options), sample(1, 2, 10), grad=True)
