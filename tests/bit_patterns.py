"""Operands that are hard to round, and a comparison of results bit for bit."""

import numpy as np
import torch

BATCH = 1 << 18
SIGNED = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def integer_edges(dtype):
    """Every power of two, its neighbours, and their negatives, wrapped into the dtype."""
    values = {
        sign * ((1 << k) + step) for k in range(8 * dtype.itemsize) for step in (-1, 0, 1) for sign in (1, -1)
    }
    words = np.array(sorted(value % (1 << 64) for value in values), dtype=np.uint64).view(np.int64)
    return torch.from_numpy(words).to(SIGNED[dtype.itemsize]).unique().view(dtype)


def float_layout(dtype):
    """The stored significand bits, and the largest exponent field."""
    return (52, 2047) if dtype == torch.float64 else (23, 255)


def float_edges(dtype):
    """Zeros, subnormals, infinities, NaN, and numbers whose sums and products tie, cancel or overflow."""
    stored, top = float_layout(dtype)
    one, full = top // 2, (1 << stored) - 1
    fields = [0, 1, 2, stored + 1, one // 2, top - stored - 2, top - 2, top - 1, top]
    fields += [
        one + k for k in (-stored - 2, -stored - 1, -2, -1, 0, 1, 31, 32, stored, 63, 64, one // 2 + 1)
    ]
    fractions = [0, 1, 3, 1 << stored // 2, full >> 1, 1 << stored - 1, (1 << stored - 1) + 1, full - 1, full]
    bits = torch.tensor([field << stored | fraction for field in fields for fraction in fractions])
    positive = bits.to(SIGNED[dtype.itemsize]).view(dtype)
    return torch.cat([positive, -positive])


def edges(dtype):
    return float_edges(dtype) if dtype.is_floating_point else integer_edges(dtype)


def all_pairs(values):
    return values.repeat_interleave(len(values)), values.repeat(len(values))


def every_value(dtype):
    """All values of a dtype of 8 or 16 bits."""
    if dtype == torch.bool:
        return torch.tensor([False, True])
    return torch.arange(1 << 8 * dtype.itemsize).to(SIGNED[dtype.itemsize]).view(dtype)


class Sampler:
    """Seeded batches of operands. Uniform bits almost never tie or cancel, so most words here have
    long runs of equal bits, and most exponents of a pair are related.

    The slow choices are made once, in pools. Each batch takes new windows of them and new random bits.
    """

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.masks = self.choose(-1, self.run(), self.run() ^ self.run(), 0)
        self.runs = self.choose(0, self.run(), ~self.run(), self.run() ^ self.run())
        self.exponents = {}

    def between(self, low, high):
        return self.random.integers(low, high, 2 * BATCH, endpoint=True)

    def choose(self, *options):
        return np.choose(self.between(0, len(options) - 1), options)

    def run(self):
        return (1 << self.between(0, 63)) - (1 << self.between(0, 63))

    def window(self, pool):
        start = self.random.integers(BATCH)
        return pool[..., start : start + BATCH]

    def words(self):
        fresh = self.random.bit_generator.random_raw(BATCH).view(np.int64)
        return torch.from_numpy((fresh & self.window(self.masks)) ^ self.window(self.runs))

    def integers(self, dtype):
        return self.words().to(SIGNED[dtype.itemsize]).view(dtype)

    def exponent_pool(self, dtype):
        """Signs and exponents of two operands, and the bits that the second copies from the first."""
        stored, top = float_layout(dtype)
        one, reach = top // 2, stored + 12
        near = self.between(-reach, reach)
        first = self.choose(self.between(0, top), one + near, one + self.between(-152, 130), near, top + near)
        first = np.minimum(abs(first), 2 * top - first)
        near = self.between(-reach, reach)
        # Products and quotients that land beside the subnormals, or beside overflow.
        limits = (one - first, one + first, 3 * one - first, first - one)
        second = self.choose(
            self.between(0, top), first + self.between(-1, 1), first + near, self.choose(*limits) + near
        )
        second = np.where((second < 0) | (second > top), self.between(0, top), second)
        heads = [(field | self.between(0, 1) * (top + 1)) << stored for field in (first, second)]
        return np.stack([*heads, self.choose(0, 0, -1 << self.between(0, stored))])

    def floats(self, dtype):
        """Two related operands."""
        if dtype not in self.exponents:
            self.exponents[dtype] = self.exponent_pool(dtype)
        first_head, second_head, copied = torch.from_numpy(self.window(self.exponents[dtype]))
        fraction = (1 << float_layout(dtype)[0]) - 1
        first = self.words() & fraction
        second = first ^ (self.words() & fraction & ~copied)
        second = torch.where(copied == 0, self.words() & fraction, second)
        return tuple(
            bits.to(SIGNED[dtype.itemsize]).view(dtype) for bits in (first | first_head, second | second_head)
        )

    def pair(self, dtype):
        return self.floats(dtype) if dtype.is_floating_point else (self.integers(dtype), self.integers(dtype))


def assert_same_bits(got, expected, *operands, where=None):
    """Any NaN stands for any other. `where` picks the results that are defined."""
    got = got.cpu()
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if got.is_complex():
        for part in (0, 1):
            parts = (torch.view_as_real(tensor)[..., part].contiguous() for tensor in (got, expected))
            assert_same_bits(*parts, *operands, where=where)
        return
    wrong = got.view(SIGNED[got.itemsize]) != expected.view(SIGNED[got.itemsize])
    if got.is_floating_point():
        wrong &= ~(got.isnan() & expected.isnan())
    if where is not None:
        wrong &= where
    if wrong.any():
        at = tuple(wrong.nonzero()[0].tolist())
        given = [operand[at].item() for operand in operands]
        raise AssertionError(
            f"{int(wrong.sum())} differ; {given} gave {got[at].item()}, not {expected[at].item()}"
        )
