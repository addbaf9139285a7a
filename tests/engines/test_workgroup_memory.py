"""A GPU's scans, sorts and Fourier transforms, at the sizes where their workgroups fill."""

import pytest
import torch
from support import assert_same, check, launches_of, sample, whole

pytestmark = pytest.mark.usefixtures("gpu_plan")
slow = pytest.mark.slow


@pytest.mark.parametrize(
    "shape", [(3, 33), (70, 100), (2, 1024), (2, 1025), (1, 16384), (2, 16385), (1, 300_000)]
)
def test_scans(shape):
    x = whole(*shape)
    check(lambda x: (x.cumsum(1), x.T.contiguous().cumsum(0), x.clone().cumsum_(1)), x, exact=True)
    check(lambda x: x.cummax(1), x.cumsum(1), exact=True)
    assert launches_of(lambda x: x.cumsum(1), x) <= 3


@pytest.mark.parametrize(
    "dtype",
    [
        torch.float32,
        *(pytest.param(it, marks=slow) for it in (torch.float64, torch.int64, torch.float16, torch.int8)),
    ],
)
@pytest.mark.parametrize("shape", [(1, 1), (300, 2), (70, 37), (3, 2049), (2, 4096), (2, 4097), (1, 20000)])
def test_sorts_are_stable(dtype, shape):
    x = (sample(*shape) * 20).round().to(dtype)
    if dtype.is_floating_point:
        x[sample(*shape, seed=1) > 2] = torch.nan
    check(
        lambda x: (x.sort(stable=True), x.T.contiguous().sort(dim=0, descending=True, stable=True)),
        x,
        exact=True,
    )


@pytest.mark.parametrize(
    ("length", "k"), [(100, 7), (4097, 1), (128_256, 40), (30_000, 1024), (30_000, 1025), (9000, 5000)]
)
def test_topk(length, k):
    x = (sample(2, length) * 20).round()
    assert_same(
        x.to("vk").topk(k), [part[:, :k] for part in x.sort(descending=True, stable=True)], exact=True
    )


def test_short_rows_and_few_wanted_take_few_launches():
    assert launches_of(torch.sort, sample(40, 256)) == 1
    assert launches_of(lambda x: x.topk(40), sample(4, 128_256)) == 2


@pytest.mark.parametrize("dtype", [torch.float32, pytest.param(torch.float64, marks=slow)])
@pytest.mark.parametrize(
    "length",
    [1, 2, 15, 210, 1024, *(pytest.param(n, marks=slow) for n in (6, 49, 67, 2048, 4096, 8192, 16384))],
)
def test_fourier_transforms(dtype, length):
    def transforms(x, z):
        fft, options = torch.fft, {"dim": 0, "norm": "ortho"}
        of_real = fft.rfft(x, **options), fft.fft(x.T, norm="ortho")
        return (
            fft.fft(z, **options),
            fft.ifft(z.T.conj(), norm="ortho"),
            of_real,
            fft.irfft(z, length, **options),
        )

    check(transforms, sample(length, 9, dtype=dtype), sample(length, 9, dtype=dtype.to_complex()))


def test_a_row_is_transformed_in_one_launch():
    z = sample(5, 1024, dtype=torch.complex64)
    assert [
        launches_of(torch.fft.ifft, z),
        launches_of(torch.fft.rfft, z.real),
        launches_of(torch.fft.irfft, z[:, :513]),
    ] == [1, 1, 1]
