"""The cases of scaling.py. Each turns its sizes into a function and its arguments, on the CPU."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import randn

Maker = Callable[..., tuple[Any, ...]]


@dataclass(frozen=True)
class Case:
    name: str
    make: Maker
    shapes: list[dict[str, int]]
    has_gradient: bool


CASES: list[Case] = []


def add(name: str, shapes: list[tuple[int, ...]], make: Maker, has_gradient: bool = True) -> None:
    sizes = inspect.signature(make).parameters
    CASES.append(Case(name, make, [dict(zip(sizes, shape, strict=True)) for shape in shapes], has_gradient))


def on_matrix(name: str, function: Callable[[torch.Tensor], torch.Tensor], has_gradient: bool = True) -> None:
    add(name, MATRICES, lambda rows, columns: (function, randn(rows, columns)), has_gradient)


def indices(bound: int, *shape: int) -> torch.Tensor:
    """Half of them are 0, as with padding."""
    return torch.randint(bound, shape) * torch.randint(2, shape)


def label_lists(samples: int, classes: int, labels: int) -> torch.Tensor:
    return F.pad(torch.randint(classes, (samples, labels)), (0, classes - labels), value=-1)


def positive_definite(batch: int, size: int) -> torch.Tensor:
    half = randn(batch, size, size)
    return half @ half.mT + size * torch.eye(size)


def on_line(function: Callable[..., torch.Tensor], size: int, **options: Any) -> tuple[Any, ...]:
    return partial(function, **options), randn(1, 2, size)


# Thin, flat and square.
MATRICES: list[tuple[int, ...]] = [(10_000, 3), (2, 15_000), (170, 170)]

on_matrix("pointwise", lambda x: x.t() * x[:, 0].sigmoid())
on_matrix("cat", lambda x: torch.cat([x, x[:, :1], x], 1))
on_matrix("roll", lambda x: x.roll(1, 1).flip(0))
on_matrix("sum", lambda x: x.sum(1))
on_matrix("variance", lambda x: x.var(0))
on_matrix("max", lambda x: x.max(1).values)
on_matrix("cumsum", lambda x: x.cumsum(1))
on_matrix("cummax", lambda x: x.cummax(0).values)
on_matrix("logcumsumexp", lambda x: x.logcumsumexp(1))
on_matrix("sort", lambda x: x.sort(1).values)
on_matrix("median", lambda x: x.median(1).values)
on_matrix("mode", lambda x: x.round().mode(1).values)
on_matrix("unique", lambda x: x.round().unique(), has_gradient=False)
on_matrix("unique_rows", lambda x: x.sign().unique(dim=0), has_gradient=False)
on_matrix("mask", lambda x: x[x > 0])
on_matrix("softmax", lambda x: x.softmax(1))
on_matrix("layer_norm", lambda x: F.layer_norm(x, x.shape[1:], x[0], x[1]))
on_matrix("batch_norm", lambda x: F.batch_norm(x, None, None, x[0], x[1], training=True))
on_matrix("group_norm", lambda x: F.group_norm(x, 1, x[0], x[1]))
on_matrix("weight_norm", lambda x: torch._weight_norm(x, x[:, :1], 0))
on_matrix("dropout", F.dropout)
on_matrix("fft", lambda x: torch.fft.rfft(x).abs())
add(
    "topk",
    [(2, 15_000, 5), (300, 100, 3)],
    lambda rows, columns, k: (lambda x: x.topk(k).values, randn(rows, columns)),
)
add(
    "multinomial",
    [(2, 5000, 20), (200, 20, 20), (1, 20, 5000)],
    lambda rows, classes, draws: (
        lambda x: x.multinomial(draws, replacement=True),
        torch.rand(rows, classes),
    ),
    has_gradient=False,
)
add(
    "foreach",
    [(3, 10_000), (30, 10)],
    lambda count, size: (lambda *xs: torch._foreach_add(xs, 1.0)[0], *randn(count, size)),
    has_gradient=False,
)

TABLES: list[tuple[int, ...]] = [(5, 5000, 4), (5000, 5, 4), (50, 50, 500), (500, 500, 8)]
add(
    "index_select",
    TABLES,
    lambda rows, picks, width: (lambda x, i: x.index_select(0, i), randn(rows, width), indices(rows, picks)),
)
add(
    "index_put",
    TABLES,
    lambda rows, picks, width: (
        lambda x, i, y: x.index_put((i,), y, accumulate=True),
        randn(rows, width),
        indices(rows, picks),
        randn(picks, width),
    ),
)
add(
    "scatter_reduce",
    TABLES,
    lambda rows, picks, width: (
        lambda x, i, y: x.scatter_reduce(0, i, y, "amax"),
        randn(rows, width),
        indices(rows, picks, width),
        randn(picks, width),
    ),
)
add("embedding", TABLES, lambda rows, picks, width: (F.embedding, indices(rows, picks), randn(rows, width)))
add(
    "embedding_bag",
    [(50, 2, 2000, 4), (50, 2000, 2, 4), (2000, 5, 5, 16)],
    lambda rows, bags, length, width: (F.embedding_bag, indices(rows, bags, length), randn(rows, width)),
)
SEARCHES: list[tuple[int, ...]] = [(3, 20_000), (20_000, 3), (3000, 3000)]
add(
    "searchsorted",
    SEARCHES,
    lambda edges, values: (torch.searchsorted, randn(edges).sort().values, randn(values)),
)
add("isin", SEARCHES, lambda tests, values: (torch.isin, indices(99, values), indices(99, tests)))
add(
    "histc",
    SEARCHES,
    lambda bins, values: (partial(torch.histc, bins=bins), randn(values)),
    has_gradient=False,
)
add(
    "bincount",
    SEARCHES,
    lambda bins, values: (torch.bincount, indices(bins, values), randn(values)),
    has_gradient=False,
)
add(
    "repeat_interleave",
    SEARCHES,
    lambda items, longest: (
        torch.repeat_interleave,
        randn(items),
        F.pad(torch.tensor([longest]), (0, items - 1), value=1),
    ),
)

add(
    "cross_entropy",
    MATRICES,
    lambda samples, classes: (F.cross_entropy, randn(samples, classes), indices(classes, samples)),
)
add(
    "multi_margin",
    MATRICES,
    lambda samples, classes: (F.multi_margin_loss, randn(samples, classes), indices(classes, samples)),
)
add(
    "multilabel_margin",
    [(2, 2000, 3), (200, 30, 2)],
    lambda samples, classes, labels: (
        F.multilabel_margin_loss,
        randn(samples, classes),
        label_lists(samples, classes, labels),
    ),
)
add(
    "ctc_loss",
    [(2, 100, 4, 10), (2, 40, 2, 300)],
    lambda batch, steps, letters, classes: (
        lambda x, y: F.ctc_loss(x, y, [steps] * batch, [letters] * batch),
        randn(steps, batch, classes).log_softmax(2),
        torch.randint(1, classes, (batch, letters)),
    ),
)

PRODUCTS: list[tuple[int, ...]] = [(2, 2, 20_000), (5000, 2, 8), (200, 200, 2), (64, 64, 64)]
add("matmul", PRODUCTS, lambda rows, columns, depth: (torch.mm, randn(rows, depth), randn(depth, columns)))
add(
    "cdist",
    PRODUCTS,
    lambda rows, others, width: (partial(torch.cdist, p=1), randn(rows, width), randn(others, width)),
)
add("pdist", [(3, 5000), (50, 4)], lambda rows, width: (F.pdist, randn(rows, width)))
ATTENTIONS: list[tuple[int, ...]] = [(2, 1, 500, 16), (2, 500, 2, 16), (2, 48, 48, 16)]
add(
    "attention",
    ATTENTIONS,
    lambda heads, queries, keys, width: (
        lambda q, k: F.scaled_dot_product_attention(q, k, k),
        randn(1, heads, queries, width),
        randn(1, heads, keys, width),
    ),
)
add(
    "attention_with_bias",
    ATTENTIONS,
    lambda heads, queries, keys, width: (
        lambda q, k, bias: F.scaled_dot_product_attention(q, k, k, bias),
        randn(1, heads, queries, width),
        randn(1, heads, keys, width),
        randn(queries, keys),
    ),
)

SYSTEMS: list[tuple[int, ...]] = [(200, 3), (1, 16)]
add("cholesky", SYSTEMS, lambda batch, size: (torch.linalg.cholesky, positive_definite(batch, size)))
add("inverse", SYSTEMS, lambda batch, size: (torch.linalg.inv, positive_definite(batch, size)))
add("eigvalsh", SYSTEMS, lambda batch, size: (torch.linalg.eigvalsh, positive_definite(batch, size)))
add(
    "qr",
    [(2000, 3), (3, 2000), (24, 24)],
    lambda rows, columns: (lambda x: torch.linalg.qr(x).R, randn(rows, columns)),
)
add(
    "svd",
    [(2000, 3), (3, 2000), (24, 24)],
    lambda rows, columns: (torch.linalg.svdvals, randn(rows, columns)),
)

WINDOWS: list[tuple[int, ...]] = [(10_000, 3, 1), (10_000, 40, 1), (10_000, 40, 40), (10_000, 2, 40)]
DILATED: list[tuple[int, ...]] = [(*shape, 1) for shape in WINDOWS] + [(10_000, 3, 1, 20), (10_000, 8, 8, 8)]
add(
    "max_pool",
    DILATED,
    lambda size, taps, stride, dilation: on_line(
        F.max_pool1d, size, kernel_size=taps, stride=stride, dilation=dilation
    ),
)
add(
    "avg_pool",
    WINDOWS,
    lambda size, taps, stride: on_line(F.avg_pool1d, size, kernel_size=taps, stride=stride),
)
add(
    "sliding_view",
    WINDOWS,
    lambda size, taps, stride: (lambda x: x.unfold(0, taps, stride).clone(), randn(size)),
)
add(
    "unfold",
    DILATED,
    lambda size, taps, stride, dilation: (
        partial(F.unfold, kernel_size=(1, taps), stride=stride, dilation=dilation),
        randn(1, 2, 1, size),
    ),
)
add(
    "patches",
    [(320, 3)],
    lambda size, taps: (partial(F.unfold, kernel_size=taps, stride=taps), randn(1, 1, size, 320)),
)
for name, groups in (("convolution", 1), ("depthwise_convolution", 8)):
    add(
        name,
        [(2000, 3, 1, 1), (2000, 16, 16, 1), (2000, 3, 8, 4)],
        partial(
            lambda groups, size, taps, stride, dilation: (
                partial(F.conv1d, stride=stride, dilation=dilation, groups=groups),
                randn(1, 8, size),
                randn(8, 8 // groups, taps),
            ),
            groups,
        ),
    )
    add(
        f"transposed_{name}",
        [(500, 3, 1, 1), (100, 16, 16, 1), (200, 3, 8, 4)],
        partial(
            lambda groups, size, taps, stride, dilation: (
                partial(F.conv_transpose1d, stride=stride, dilation=dilation, groups=groups),
                randn(1, 8, size),
                randn(8, 8 // groups, taps),
            ),
            groups,
        ),
    )
    add(
        f"{name}_of_patches",
        [(200, 2)],
        partial(
            lambda groups, size, taps: (
                partial(F.conv2d, stride=taps, groups=groups),
                randn(1, 8, size, 40),
                randn(8, 8 // groups, taps, taps),
            ),
            groups,
        ),
    )
add(
    "convolution_channels",
    [(1, 2, 2, 40), (1, 64, 64, 3), (32, 4, 4, 5)],
    lambda batch, inputs, outputs, side: (
        F.conv2d,
        randn(batch, inputs, side, side),
        randn(outputs, inputs, 3, 3),
    ),
)

RESIZES: list[tuple[int, ...]] = [(10_000, 3), (3, 10_000), (3000, 3000)]
add("adaptive_avg_pool", RESIZES, lambda size, parts: on_line(F.adaptive_avg_pool1d, size, output_size=parts))
add("adaptive_max_pool", RESIZES, lambda size, parts: on_line(F.adaptive_max_pool1d, size, output_size=parts))
add("nearest", RESIZES, lambda before, after: (partial(F.interpolate, size=after), randn(1, 2, before)))
add(
    "linear",
    RESIZES,
    lambda before, after: (partial(F.interpolate, size=after, mode="linear"), randn(1, 2, before)),
)
add(
    "antialiased",
    RESIZES,
    lambda before, after: (
        partial(F.interpolate, size=(2, after), mode="bicubic", antialias=True),
        randn(1, 1, 2, before),
    ),
)
add(
    "grid_sample",
    [(2, 4, 5000), (2, 100, 20), (200, 8, 50)],
    lambda channels, side, points: (F.grid_sample, randn(1, channels, side, side), randn(1, 1, points, 2)),
)
add("replicate", RESIZES, lambda size, amount: on_line(F.pad, size, pad=(amount, 1), mode="replicate"))
add(
    "reflect",
    [(10_000, 3), (10_000, 900)],
    lambda size, amount: on_line(F.pad, size, pad=(amount, 1), mode="reflect"),
)
