"""Fourier transforms of any length."""

import math

import pytest
import torch
from support import assert_same, check, sample

# Errors grow with the size of the whole spectrum, so the samples keep that near 1.
ORTHO = {"norm": "ortho"}
LENGTHS = [1, 2, 3, 4, 8, 12, 61, 67, 134, 256, 360, 1009, 1536]


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
def test_complex_lengths(length, dtype):
    x = sample(2, length, 3, dtype=dtype)
    check(lambda x: (torch.fft.fft(x, dim=1, **ORTHO), torch.fft.ifft(x, dim=1)), x)


@pytest.mark.core
@pytest.mark.parametrize("length", [1, 2, 7, 10, 67])
def test_real_lengths(length):
    check(torch.fft.rfft, sample(3, length), grad=True)
    check(torch.fft.fft, sample(3, length))
    check(lambda z: torch.fft.irfft(z, length), sample(3, 6, dtype=torch.complex64), grad=True)


def test_several_dims_with_strides(every_plan):
    x = sample(6, 5, 8).permute(2, 0, 1)[::2]
    check(lambda x: torch.fft.rfftn(x, dim=(2, 0), norm="forward"), x)
    check(lambda x: torch.fft.irfftn(torch.fft.ihfft2(x), s=(7, 3), dim=(0, -1)), x)


def test_result_of_one_point_is_a_copy():
    x = sample(3, 1, dtype=torch.complex64).to("vk")
    assert torch.fft.fft(x).data_ptr() != x.data_ptr()


@pytest.mark.parametrize("length", [8, 134])
def test_real_signal_has_exactly_real_mean_and_nyquist(length):
    spectrum = torch.fft.rfft(sample(length).to("vk")).cpu()
    assert spectrum[[0, -1]].imag.tolist() == [0, 0]


def test_twiddles_are_accurate():
    impulse = torch.zeros(360, dtype=torch.complex128)
    impulse[1] = 1
    roots = torch.fft.fft(impulse.to("vk")).cpu()
    assert roots[::90].tolist() == [1, -1j, -1, 1j]
    assert abs(roots[30] - complex(math.sqrt(3) / 2, -0.5)) < 3e-16


def test_large_prime_takes_few_launches():
    x = sample(10007, dtype=torch.complex64)
    check(lambda x: torch.fft.fft(x, **ORTHO), x)
    before = torch.vk.launch_count()
    torch.fft.fft(x.to("vk"))
    assert torch.vk.launch_count() - before < 24


def test_tables_are_bounded():
    def held_after(lengths):
        for length in lengths:
            torch.fft.fft(torch.zeros(length, dtype=torch.complex64, device="vk"))
        return torch.vk.memory_allocated()

    assert held_after(range(300, 200, -1)) >= held_after(range(200, 100, -1))


def test_bad_arguments():
    z = torch.zeros(4, dtype=torch.complex64, device="vk")
    with pytest.raises(RuntimeError, match="_fft_c2r: 4 frequencies do not give 9 points"):
        torch._fft_c2r(z, [0], 0, 9)
    with pytest.raises(RuntimeError, match="_fft_r2c: expected a real tensor"):
        torch._fft_r2c(z, [0], 0, True)


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("name", ["fft", "ifftn", "rfft", "irfft", "hfft2", "ihfft", "rfft2"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_rounded_once(name, dtype):
    transform = getattr(torch.fft, name)
    signal = sample(3, 12, dtype=dtype).to("vk").requires_grad_()
    wide = signal.detach().float().requires_grad_()
    result, expected = transform(signal), transform(wide)
    assert result.dtype == transform(signal.to("meta")).dtype
    assert torch.equal(result.to(expected.dtype), expected.to(result.dtype).to(expected.dtype))
    result.backward(torch.ones_like(result))
    expected.backward(torch.ones_like(expected))
    assert_same(signal.grad, wide.grad.to(dtype), exact=True)
    with torch.inference_mode():
        out = transform(signal, out=result.new_empty(0))
    assert torch.equal(out.to(expected.dtype), result.to(expected.dtype))


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_a_half_precision_signal_comes_back():
    signal = sample(2, 256, dtype=torch.float16).to("vk")
    window = torch.hann_window(32, dtype=torch.float16, device="vk")
    frames = torch.stft(signal, 32, window=window, return_complex=True)
    assert frames.dtype == torch.complex32
    for restored in (torch.fft.irfft(torch.fft.rfft(signal)), torch.istft(frames, 32, window=window)):
        assert_same(restored, signal, rtol=0, atol=1e-2)
