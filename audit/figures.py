"""Every case, one a line, with the limits that it must keep. A limit of None only reports the figure."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import linalg

from audit import works
from audit.limits import (
    BUSY_XE2,
    FEW_SMALL_PIECES,
    FILLS_DEVICE,
    NO_OPTNONE,
    NO_SCRATCH,
    NO_SPILLS_IN_LOOPS,
    READS_ONCE,
    SKIPS_SPILLS,
    SMALL_WORKSPACE,
    STARTS,
    WIDE_SHUFFLES,
    Case,
    Figure,
    Ggml,
    launches,
    loads,
    matrix_units,
    overhead,
)
from audit.works import BF16, F16, F32, F64, Shape, attention, backward, call, convolution, one_query

I8, C64, LAST = torch.int8, torch.complex64, torch.channels_last
UNITS = matrix_units()
# The goal: all other vector instructions take a tenth of the time of the useful ones, or three tenths where
# they must find a convolution's patches. A matrix instruction takes as long as 32 others on RDNA3.
PRODUCT_SHARE, PATCH_SHARE, MATRIX_CYCLES = 0.1, 0.3, 32
LEAN, LEAN_ON_UNITS = overhead(PRODUCT_SHARE), overhead(PRODUCT_SHARE * MATRIX_CYCLES)
LEAN_PATCHES, LEAN_PATCHES_ON_UNITS = overhead(PATCH_SHARE), overhead(PATCH_SHARE * MATRIX_CYCLES)
LEAN_ON_RDNA4 = overhead(PRODUCT_SHARE * MATRIX_CYCLES / 2, "rdna4")
LEAN_THIN = overhead(Ggml("matrix-vector"))

# Rows, depth and columns: a square, a language model's prompt, and one that is aligned but fits no tile.
SQUARE, PROMPT, RAGGED = (4096, 4096, 4096), (1024, 2048, 8192), (2008, 3000, 4104)
SHAPES = [SQUARE, PROMPT, RAGGED]
ONE_ROW = [(1, depth, columns) for _, depth, columns in SHAPES]
RESNET_LAYERS = [(64, 56), (128, 28), (256, 14), (512, 7)]  # channels, and the side of the image
LARGE_SIDE, HEADS = 1024, (2, 16, 1024, 64)
ROWS, MANY = (4096, 4096), 50_000


def product(form: str, dtype: torch.dtype, shape: Shape, *figures: Figure, batch: Shape = ()) -> Case:
    name = f"{str(dtype).removeprefix('torch.')} {form}, {' x '.join(map(str, batch + shape))}"
    rows, depth, columns = shape
    busy = [BUSY_XE2] if dtype in (F16, BF16) and min(shape) >= LARGE_SIDE else []
    return tiled(name, works.product(form, dtype, rows, depth, columns, batch), *figures, *busy)


def layer(name: str, prepare: works.Prepare, *figures: Figure) -> Case:
    return Case(name, prepare, *figures, NO_SCRATCH)


def tiled(name: str, prepare: works.Prepare, *figures: Figure) -> Case:
    return layer(name, prepare, *figures, NO_SPILLS_IN_LOOPS)


def on_intel(dtype: torch.dtype) -> list[Case]:
    """Each kernel in each dtype, since Intel's GPUs have few registers."""
    prepares = {
        **{form: works.product(form, dtype, *SQUARE) for form in ("x @ w.T", "x @ w", "x.T @ w")},
        "odd sides": works.product("x @ w", dtype, 2001, 1003, 2005),
        "a long sum": works.product("x @ w.T", dtype, 1024, 65536, 1024),
        "16 rows": works.product("x @ w.T", dtype, 16, 4096, 4096),
        "convolution": convolution(dtype, 128, 28),
        "convolution, channels_last": convolution(dtype, 128, 28, layout=LAST),
        "convolution, input's gradient": convolution(dtype, 128, 28, gradient="input"),
        "convolution, weight's gradient": convolution(dtype, 128, 28, gradient="weight"),
        "attention with dropout": call(
            partial(F.scaled_dot_product_attention, dropout_p=0.1), dtype, *[HEADS] * 3
        ),
        **{
            f"attention {run.__name__}, {n}": attention(run, dtype, n)
            for run in (call, backward)
            for n in (64, 128)
        },
    }
    return [Case(f"Intel: {dtype} {name}", it, NO_SPILLS_IN_LOOPS) for name, it in prepares.items()]


def both_ways(name: str, dtype: torch.dtype, width: int, *figures: Figure, **options: Any) -> list[Case]:
    passes = {"forward": call, "backward": backward}
    return [
        tiled(f"attention {way}, {name}", attention(run, dtype, width, **options), *figures)
        for way, run in passes.items()
    ]


PRODUCTS = [
    *(product("x @ w.T", F16, it, LEAN_ON_UNITS, loads(16), UNITS) for it in SHAPES),
    *(product("x @ w", F16, it, LEAN_ON_UNITS, loads(16), UNITS) for it in SHAPES),
    *(product("x @ w.T", F16, it, LEAN_THIN, loads(8)) for it in ONE_ROW),
    *(product("x @ w.T", F32, it, LEAN, loads(16)) for it in SHAPES),
    *(product("x @ w", F32, it, LEAN, loads(16)) for it in SHAPES),
    product("x.T @ w", F16, SQUARE, LEAN_ON_UNITS, loads(16), UNITS),
    product("x.T @ w.T", F16, SQUARE, LEAN_ON_UNITS, loads(16), UNITS),
    product("x.T @ w", F32, SQUARE, LEAN, loads(16)),
    product("x.T @ w.T", F32, SQUARE, LEAN, loads(16)),
    product("x @ w.T", BF16, SQUARE, LEAN_ON_UNITS, loads(16), UNITS),
    product("x @ w.T", F16, PROMPT, overhead(PRODUCT_SHARE, "rdna2"), loads(16, "rdna2"), batch=(2,)),
    product("x @ w.T", BF16, PROMPT, LEAN_ON_RDNA4, loads(16, "rdna4"), matrix_units("rdna4")),
    product("x @ w", BF16, PROMPT, LEAN_ON_RDNA4, loads(16, "rdna4"), matrix_units("rdna4")),
    product("x @ w.T", I8, SQUARE, LEAN_ON_UNITS, loads(16), UNITS),
    product("x @ w", I8, SQUARE, LEAN_ON_UNITS, loads(16), UNITS),
    product("x @ w", F64, (2048, 2048, 2048), LEAN_ON_UNITS, loads(16), UNITS),
    product("x @ w", F64, (512, 2048, 2048), LEAN, loads(16)),
    product("x @ w.T", F16, (512, 512, 512), LEAN_ON_UNITS, loads(16), UNITS, batch=(64,)),
    product("x @ w", F32, (512, 512, 512), LEAN, loads(16), batch=(64,)),
    product("x @ w.T", F16, (2, 4096, 4096), LEAN_THIN, loads(8)),
    product("x @ w.T", F16, (8, 4096, 4096), LEAN_THIN, loads(8)),
    product("x @ w", F16, (1, 4096, 4096), LEAN_THIN, loads(8)),
    product("x @ w.T", BF16, (1, 4096, 4096), LEAN_THIN, loads(8)),
    product("x @ w.T", F32, (1, 4096, 4096), LEAN_THIN, loads(8)),
    layer("int8 weights, one row", works.int8_weights(1), LEAN_THIN, launches(1)),
    layer("int4 weights, one row", works.int4_weights(1), LEAN_THIN, launches(1)),
    layer("int4 weights, a prompt", works.int4_weights(1024), LEAN_ON_UNITS, UNITS),
    layer('precision "high"', works.with_precision("high", works.product("x @ w.T", F32, *SQUARE)), UNITS),
    layer('precision "medium"', works.with_precision("medium", works.product("x @ w", F32, *SQUARE)), UNITS),
]

CONVOLUTIONS = [
    *(tiled(f"convolution, {n} x {s} x {s}", convolution(F32, n, s), LEAN_PATCHES) for n, s in RESNET_LAYERS),
    tiled("convolution, stride 2", convolution(F32, 128, 56, stride=2), LEAN_PATCHES),
    tiled("convolution, input's gradient", convolution(F32, 128, 28, gradient="input"), LEAN_PATCHES),
    tiled("convolution, weight's gradient", convolution(F32, 128, 28, gradient="weight"), LEAN_PATCHES),
    tiled("convolution, 1 x 1", convolution(F32, 512, 28, window=1, outputs=128), LEAN, loads(16)),
    tiled("convolution, depthwise", convolution(F32, 144, 56, groups=144), LEAN_PATCHES),
    tiled("convolution, float16", convolution(F16, 128, 28), LEAN_PATCHES_ON_UNITS, UNITS),
    tiled("convolution, bfloat16", convolution(BF16, 128, 28), LEAN_PATCHES_ON_UNITS, UNITS),
    tiled("convolution, channels_last", convolution(F32, 128, 28, layout=LAST), LEAN_PATCHES, launches(1)),
    tiled(
        "convolution, float16 channels_last",
        convolution(F16, 128, 28, layout=LAST),
        LEAN_PATCHES_ON_UNITS,
        UNITS,
    ),
]

ATTENTION = [
    *both_ways("heads of 64", F16, 64, UNITS),
    *both_ways("heads of 128", F16, 128, UNITS),
    *both_ways("heads of 256", F16, 256, UNITS),
    *both_ways("masked", F16, 64, UNITS, mask=True),
    *both_ways("grouped", F16, 128, UNITS, key_heads=4),
    *both_ways("bfloat16", BF16, 128, UNITS, matrix_units("rdna4")),
    *both_ways("heads of 512", F16, 512, UNITS),
    *both_ways("float32", F32, 64),
    tiled("attention, one query", one_query(8, 8, 128), FILLS_DEVICE),
    tiled("attention, one grouped query", one_query(32, 8, 64), FILLS_DEVICE),
]

NORMALISATIONS = [
    layer("softmax float32", call(partial(F.softmax, dim=1), F32, ROWS), READS_ONCE),
    layer("softmax float16", call(partial(F.softmax, dim=1), F16, ROWS), READS_ONCE),
    layer("layer norm float32", call(lambda x: F.layer_norm(x, [4096]), F32, ROWS), READS_ONCE),
    layer("RMS norm float32", call(lambda x: F.rms_norm(x, [4096]), F32, ROWS), READS_ONCE),
    layer("RMS norm bfloat16", call(lambda x: F.rms_norm(x, [4096]), BF16, ROWS), READS_ONCE),
]

# Work that the watchdog's budget cuts into pieces. Apple's GPUs emulate float64.
LONG_WORK = [
    layer("long attention", attention(call, F16, 128), FEW_SMALL_PIECES),
    layer("long attention backward", attention(backward, F16, 128), FEW_SMALL_PIECES),
    layer("long sums", works.product("x @ w", F32, 2048, 32768, 2048), FEW_SMALL_PIECES),
    layer("long sums in float16", works.product("x @ w.T", F16, 2048, 131072, 2048), FEW_SMALL_PIECES),
    layer("long matmul", works.product("x @ w", F32, 8192, 8192, 8192), FEW_SMALL_PIECES),
    layer("long float64 matmul", works.product("x @ w", F64, *SQUARE), FEW_SMALL_PIECES),
    layer("long convolution", convolution(F32, 1024, 28), FEW_SMALL_PIECES),
]

METAL = [
    Case("Metal: broadcast add", call(lambda x, y: x[:, 1:] + y, F32, (64, 65, 64), (64, 1, 1)), NO_OPTNONE),
    Case("Metal: row sums", call(partial(torch.sum, dim=1), F32, ROWS), WIDE_SHUFFLES),
    Case("Metal: exp", call(torch.exp, F32, ROWS), NO_OPTNONE),
    Case("Metal: random numbers", call(torch.randn_like, F32, ROWS), NO_OPTNONE),
    Case("Metal: float64 product", call(torch.mul, F64, ROWS, ROWS), NO_OPTNONE),
    Case("Metal: float64 exp", call(torch.exp, F64, ROWS), NO_OPTNONE),
    Case("Metal: convolution", convolution(F32, 128, 28), NO_OPTNONE),
    Case("Metal: encoder step", works.encoder_step, NO_OPTNONE),
]

LAUNCH_COUNTS = [
    *(Case(f"Cholesky, {n}", call(linalg.cholesky_ex, F64, (n, n)), launches(n // 4)) for n in (1000, 2048)),
    *(
        Case(f"solve, {n}", call(linalg.solve_ex, F64, (n, n), (n,)), launches(3 * n // 2))
        for n in (1000, 2048)
    ),
    *(Case(f"QR, {n}", call(linalg.qr, F64, (n, n)), launches(5 * n // 2)) for n in (1000, 2048)),
    *(Case(f"eigh, {n}", call(linalg.eigh, F64, (n, n)), launches(4 * n)) for n in (500, 1024)),
    *(Case(f"SVD, {n}", call(linalg.svd, F64, (n, n)), launches(4 * n)) for n in (500, 1024)),
    *(Case(f"many inverses, {n}", call(linalg.inv_ex, F32, (MANY, n, n)), launches(2)) for n in (4, 16)),
    Case("many solves, 8", call(linalg.solve_ex, F32, (MANY, 8, 8), (MANY, 8, 1)), launches(2)),
    Case("many determinants, 8", call(linalg.det, F32, (MANY, 8, 8)), launches(2)),
    Case("many Cholesky factors, 8", call(linalg.cholesky_ex, F32, (MANY, 8, 8)), launches(2)),
    Case("many eigh, 3", call(linalg.eigh, F32, (MANY, 3, 3)), launches(4)),
    Case("many SVDs, 3", call(linalg.svd, F32, (MANY, 3, 3)), launches(4)),
    Case("FFT of rows", call(torch.fft.fft, C64, (4096, 1024)), launches(1)),
    Case("FFT of real rows", call(torch.fft.rfft, F32, (4096, 1024)), launches(1)),
    Case("cumsum of 10^7", call(partial(torch.cumsum, dim=0), F32, (10**7,)), launches(3)),
    Case("sort of 10^7", call(torch.sort, F32, (10**7,)), launches(14)),
    Case("sort of short rows", call(torch.sort, F32, (4096, 256)), launches(1)),
    Case("topk of logits", call(partial(torch.topk, k=40), F32, (4, 128_256)), launches(4), SMALL_WORKSPACE),
    Case("LSTM step", works.recurrent_step(torch.nn.LSTM), launches(1000)),
    Case("GRU step", works.recurrent_step(torch.nn.GRU), launches(1000)),
]

MODELS = [
    Case("encoder step", works.encoder_step, STARTS),
    Case("GPT-2 step", works.gpt2_step, launches(None)),
    Case("ResNet-50 step", works.resnet_step, launches(None)),
    Case("Llama token", works.llama_token, launches(None)),
]

INTEL = [
    *(case for dtype in (F16, BF16, F32, F64) for case in on_intel(dtype)),
    Case("Intel: tuning", works.tuned(works.product("x @ w.T", F32, 2048, 1024, 2048)), SKIPS_SPILLS),
]

CASES = [
    *PRODUCTS,
    *CONVOLUTIONS,
    *ATTENTION,
    *NORMALISATIONS,
    *LONG_WORK,
    *METAL,
    *INTEL,
    *LAUNCH_COUNTS,
    *MODELS,
]
