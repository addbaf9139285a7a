"""Whisper times its words with kernels in Triton, wherever it finds CUDA."""

from support import assert_same, sample
from tiny import DEVICE
from whisper.timing import dtw, median_filter


def test_word_timing():
    weights = sample(2, 5, 24)
    smooth = median_filter(weights.to(DEVICE), 7)
    assert_same(smooth, median_filter(weights, 7))
    assert dtw(smooth[0]).tolist() == dtw(smooth[0].cpu()).tolist()
