import pytest
import torch
from support import check, launches_of, sample
from torchaudio.functional import lfilter, lowpass_biquad


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_filters_and_their_gradients(dtype):
    feedback, forward = (sample(2, 4, dtype=dtype, seed=seed) / 8 + torch.eye(4)[0] for seed in (1, 2))
    check(lfilter, sample(3, 2, 100, dtype=dtype) / 8, feedback, forward, grad=True)


def test_launches_do_not_grow_with_the_length():
    short, long = (launches_of(lowpass_biquad, sample(2, length), 16000, 2000) for length in (5000, 200000))
    assert short == long
