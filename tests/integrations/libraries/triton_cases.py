"""A kernel for each feature of Triton's language. As a program, this saves the interpreter's results."""

import functools
import random
import sys

import torch
import triton
import triton.language as tl

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.int8, torch.uint8, torch.int32, torch.int64]
CASES = {}


def case(*dtypes, grid=(2,), **constants):
    """The kernel takes two inputs and an output. Their small whole numbers make most results exact."""

    def register(function):
        kernel = triton.jit(function)
        for dtype in dtypes or FLOATS + INTEGERS:
            name = f"{function.__name__}-{str(dtype).removeprefix('torch.')}"
            CASES[name] = functools.partial(run, kernel, grid, dtype, constants)
        return kernel

    return register


def run(kernel, grid, dtype, constants, device):
    length = constants.get("LENGTH", 4096)
    numbers = torch.randint(-3, 4, (2, length), generator=torch.Generator().manual_seed(0))
    # The interpreter cannot compute in bfloat16.
    held = torch.float32 if dtype == torch.bfloat16 and device == "cpu" else dtype
    x, y, out = (it.to(held).to(device) for it in (*numbers, torch.ones(length)))
    kernel[grid](x, y, out, 200, **constants)
    return out.cpu().to(dtype)


@case()
def masks(x, y, out, n):
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    a = tl.load(x + at + 1, mask=at < n, other=2)
    b = tl.load(y + 3 * at, mask=at % 3 != 1, other=1)
    tl.store(out + at, tl.where(a > b, a * b, a + b), mask=(at < n + 9) & (at != 5))


@case()
def broadcasts(x, y, out, n):
    i, j, k = tl.arange(0, 4), tl.arange(0, 8), tl.arange(0, 32)
    rows, sheet = tl.load(x + j + tl.program_id(0)), tl.load(y + i[:, None] * 32 + k[None, :])
    at = tl.program_id(0) * 1024 + i[:, None, None] * 256 + j[None, :, None] * 32 + k[None, None, :]
    tl.store(out + at, rows[None, :, None] * sheet[:, None, :] + tl.load(x + at))


@case()
def shapes(x, y, out, n):
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    a, b = tl.load(x + at), tl.load(y + at)
    turned = tl.trans(a.reshape(16, 64)) + b.reshape(64, 16)
    first, second = tl.split(tl.permute(turned.reshape(2, 32, 16), (2, 1, 0)))
    tl.store(out + at, tl.join(second, first - second).reshape(1024))


@case(grid=(3, 2, 2))
def branches(x, y, out, n):
    number = tl.program_id(0) + tl.num_programs(0) * (tl.program_id(1) + 2 * tl.program_id(2))
    at = number * 64 + tl.arange(0, 64)
    if number == 4:
        return
    a = tl.load(x + at)
    if tl.load(y + number) > 0:
        a, source = a * a, x
    elif number % 2 == 0:
        a, source = a + a, y
    else:
        source = y + 1
    tl.store(out + at, a + tl.load(source + at))


@case()
def loops(x, y, out, n):
    at = tl.program_id(0) * 64 + tl.arange(0, 64)
    a, b, moving = tl.load(x + at), tl.load(y + at), x + at
    for first in range(0, n, 48):
        a, b = b, a + tl.load(moving, mask=at + first < n, other=0)
        moving += 64
    for back in range(5, 0, -2):
        b += tl.load(y + back)
    left = n + tl.program_id(0)
    while left > 3:
        a, left = a + 1, left // 3
    tl.store(out + at, a - b)


@triton.jit
def keep_extremes(low, high, other_low, other_high):
    return tl.minimum(low, other_low), tl.maximum(high, other_high)


@case()
def reductions(x, y, out, n):
    i, j = tl.arange(0, 16), tl.arange(0, 64)
    a, out = tl.load(x + tl.program_id(0) + i[:, None] * 64 + j[None, :]), out + tl.program_id(0) * 512
    tl.store(out + i, tl.sum(a, 1))
    tl.store(out + 64 + j, tl.max(a, 0))
    tl.store(out + 128 + i, tl.argmin(a, 1))
    tl.store(out + 256, tl.sum(a))
    wide = a.to(tl.float32)
    low, high = tl.reduce((wide, wide * 2), 0, keep_extremes)
    tl.store(out + 320 + j, high - low)
    tl.store(out + 384 + i[:, None] * 8 + tl.arange(0, 8)[None, :], tl.sum(a.reshape(16, 8, 8), 1))


@triton.jit
def compose(factor, term, later_factor, later_term):
    return factor * later_factor, term * later_factor + later_term


@case()
def scans(x, y, out, n):
    at = tl.program_id(0) * 512 + tl.arange(0, 8)[:, None] * 64 + tl.arange(0, 64)[None, :]
    a, b = tl.load(x + at), tl.load(y + at)
    tl.store(out + at, tl.cumsum(a, 1))
    tl.store(out + 1024 + at, tl.cumsum(b, 0, reverse=True))
    _, recurrence = tl.associative_scan((tl.where(a > 0, 1, -1), b.to(tl.int32)), 1, compose)
    tl.store(out + 2048 + at, recurrence)


@case(torch.float32, torch.int32)
def orders(x, y, out, n):
    at = tl.program_id(0) * 32 + tl.arange(0, 32)
    a = tl.load(x + at)
    tl.store(out + at, tl.sort(a))
    tl.store(out + 64 + at, tl.flip(a, 0))
    tl.store(out + 128 + at, tl.gather(a, tl.load(y + at).to(tl.int32) + 3, 0))


@case(*FLOATS, torch.int8)
def products(x, y, out, n):
    i, j, k = tl.arange(0, 32)[:, None], tl.arange(0, 64)[None, :], tl.arange(0, 16)
    left, right = x + tl.program_id(0) + i * 50 + k[None, :], y + k[:, None] + j * 48
    sums = tl.dot(tl.load(left), tl.load(right))
    for first in range(16, n // 4, 16):
        left += 16
        right += 16
        wanted = k + first < 43
        factors = tl.load(left, wanted[None, :], 0), tl.load(right, wanted[:, None], 0)
        sums = tl.dot(factors[0], factors[1], sums, out_dtype=sums.dtype)
    tl.store(out + tl.program_id(0) * 2048 + i * 64 + j, sums)


@case(torch.float16, torch.float32, grid=(1,))
def batched_products(x, y, out, n):
    at = tl.arange(0, 512)
    a, b = tl.load(x + at).reshape(2, 16, 16), tl.load(y + at).reshape(2, 16, 16)
    tl.store(out + at, tl.dot(a, b).reshape(512))


@case(torch.float16, grid=(1,))
def attention(x, y, out, n):
    at = tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
    query, sums, total = tl.load(x + at), tl.zeros((32, 32), tl.float32), tl.zeros((32,), tl.float32)
    for first in range(0, 10 * n, 1024):
        weights = tl.exp(tl.dot(query, tl.trans(tl.load(y + first + at))) / 64)
        sums = tl.dot(weights.to(tl.float16), tl.load(x + first + at), sums * 0.5)
        total += tl.sum(weights, 1)
    tl.store(out + at, sums / total[:, None])


@case(torch.float16, torch.float32, torch.float64, torch.int32, torch.int64, grid=(4,))
def atomic_sums(x, y, out, n):
    at = tl.program_id(0) * 64 + tl.arange(0, 64)
    tl.atomic_add(out + tl.load(y + at).to(tl.int32) + 3, tl.load(x + at), mask=at < n)
    tl.atomic_add(out + 9, tl.load(x + tl.program_id(0)))


@case(torch.float32, torch.int32, grid=(4,))
def atomic_extremes(x, y, out, n):
    at = tl.program_id(0) * 64 + tl.arange(0, 64)
    tl.atomic_max(out + at % 32, tl.load(x + at))
    tl.atomic_min(out + 32 + at % 32, tl.load(x + at))


@case(torch.int32, grid=(4,))
def atomic_results(x, y, out, n):
    at = tl.program_id(0) * 64 + tl.arange(0, 64)
    tl.store(out + 256 + at, tl.atomic_xchg(out + at, tl.load(x + at)) + tl.atomic_or(y + at, 4))
    tl.atomic_xor(out + 512 + at % 4, at * 7 % 11)
    tl.store(out + 600 + tl.program_id(0), tl.atomic_cas(out + 700 + tl.program_id(0), 1, n))


@case(*INTEGERS)
def integers(x, y, out, n):
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    a, b = tl.load(x + at) * 37, tl.load(y + at) | 1
    tl.store(out + at, a // b + a % b)
    tl.store(out + 256 + at, (a >> 2) ^ (a << 3) & ~b)
    tl.store(out + 512 + at, tl.minimum(a, b) + tl.abs(a))
    tl.store(out + 768 + at, tl.umulhi(a.to(tl.uint32), b.to(tl.uint32)) >> 3)


@case(torch.float32, torch.float64)
def functions(x, y, out, n):
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    a, b = tl.load(x + at) / 7, tl.abs(tl.load(y + at)) + 0.5
    tl.store(out + at, tl.exp(a) * tl.log(b) + tl.sqrt(b) * tl.exp2(a))
    tl.store(out + 256 + at, tl.sin(a) + tl.cos(b) * tl.rsqrt(b) + tl.erf(a))
    tl.store(out + 512 + at, tl.floor(a) + tl.ceil(b) + tl.clamp(a, -0.25, 0.25) + tl.fma(a, b, a) + b % 1.25)


@case(torch.float32)
def casts(x, y, out, n):
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    a = tl.load(x + at) * 1.37
    tl.store(out + at, a.to(tl.float16).to(tl.float32) + a.to(tl.int8) + (a > 1))
    tl.store(out + 256 + at, (a.to(tl.int32, bitcast=True) & -65536).to(tl.float32, bitcast=True))
    tl.store(out + 512 + at, tl.load(x.to(tl.pointer_type(tl.uint8)) + at))


@case(torch.float32)
def draws(x, y, out, n):
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    tl.store(out + at, tl.rand(n, at))
    tl.store(out + 256 + at, tl.randn(n + 1, at))
    tl.store(out + 512 + at, tl.randint(n, at) & 0xFFFF)


@case(torch.float32, torch.int8, grid=(1,))
def reads_its_own_writes(x, y, out, n):
    at = tl.arange(0, 512)
    tl.store(out + at, tl.load(x + at))
    tl.debug_barrier()
    tl.store(out + at, tl.load(out + 511 - at) + tl.load(y + at))


@case(torch.float16, torch.float32, torch.float64, LENGTH=1 << 17)
def long_rows(x, y, out, n, LENGTH: tl.constexpr):
    at = tl.program_id(0) * (LENGTH // 2) + tl.arange(0, LENGTH // 2)
    a = tl.load(x + at, mask=at < LENGTH - n, other=0)
    tl.store(out + at, a * tl.max(a) + tl.sum(a.to(tl.float32)) / 64)


@triton.jit
def apply_step(a, b, STEP: tl.constexpr):
    ROWS: tl.constexpr = a.shape[0]
    COLUMNS: tl.constexpr = a.shape[1]
    if STEP == 0:
        a = a - b
    elif STEP == 1:
        a = tl.where(a > b, a, b + 1)
    elif STEP == 2:
        a = a + tl.max(b, 0)[None, :]
    elif STEP == 3:
        a = b - tl.sum(a, 1)[:, None]
    elif STEP == 4:
        a = tl.trans(a).reshape(ROWS, COLUMNS)
    elif STEP == 5:
        a = tl.cumsum(a, 0) + b
    elif STEP == 6:
        a = tl.trans(tl.cumsum(b.reshape(COLUMNS, ROWS), 1, reverse=True)) + a
    elif STEP == 7:
        for _ in range(tl.min(b).to(tl.int32) & 3):
            a, b = b + tl.min(a, 1)[:, None], a
    elif tl.sum(b) > 0:
        a = a * 2
    return a % 31


@triton.jit
def random_program(x, y, out, n, ROWS: tl.constexpr, COLUMNS: tl.constexpr, STEPS: tl.constexpr):
    i, j = tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    a = tl.load(x + i * COLUMNS + j, mask=i + j < n // 5, other=1)
    b = tl.load(y + i + j * (ROWS + 1), mask=j * ROWS < 3000, other=2)
    for it in tl.static_range(4):
        a, b = apply_step(a, b, STEPS // 9**it % 9), a
    tl.store(out + i * COLUMNS + j, a)


for seed in range(16):
    pick = random.Random(seed)
    rows = pick.randrange(7)
    sizes = {"ROWS": 1 << rows, "COLUMNS": 1 << pick.randrange(12 - rows), "STEPS": pick.randrange(9**4)}
    dtype = pick.choice([torch.float32, torch.float64, torch.int32, torch.int64])
    CASES[f"random-{seed}"] = functools.partial(run, random_program, (1,), dtype, sizes)

if __name__ == "__main__":
    torch.save({name: it("cpu") for name, it in CASES.items()}, sys.argv[1])
