"""When a result on vk counts as the CPU's."""

import torch
from torch.utils._pytree import tree_leaves

from conformance import gaps

# (relative, absolute): PyTorch's defaults, but far tighter for doubles.
BOUNDS = {
    torch.float16: (1e-3, 1e-5),
    torch.bfloat16: (1.6e-2, 1e-5),
    torch.float32: (1.3e-6, 1e-5),
    torch.float64: (1e-12, 1e-13),
}


def close_elements(entry, actual, expected):
    if not (expected.is_floating_point() or expected.is_complex()):
        return actual == expected
    rtol, atol = (bound * gaps.slack(entry, expected.dtype) for bound in BOUNDS[expected.dtype.to_real()])
    atol = max(atol, gaps.noise(entry, expected.dtype))
    wide = torch.complex128 if expected.is_complex() else torch.float64
    actual, expected = actual.to(wide), expected.to(wide)
    if gaps.cancels(entry) and expected.numel():
        atol = max(atol, rtol * expected.abs().nan_to_num(0, 0, 0).max().item())
    return torch.isclose(actual, expected, rtol=rtol, atol=atol, equal_nan=True)


def as_accurate(actual, expected, exact, times):
    cpu_error = (expected - exact).abs().nan_to_num(0, 0, 0).max()
    return (actual - exact).abs() <= times * cpu_error


def assert_agree(entry, actual, expected, widened, values=True):
    """`widened(dtype)` is the CPU's result from inputs in that dtype. A half may match float32's, rounded."""
    for place, (one, other) in enumerate(zip(tree_leaves(actual), tree_leaves(expected), strict=True)):
        if not isinstance(other, torch.Tensor):
            assert one == other or (one != one and other != other), f"{one} is not {other}"
            continue
        assert one.layout == other.layout, f"result {place} is {one.layout}, not {other.layout}"
        assert (one.dtype, one.shape) == (other.dtype, other.shape), (
            f"result {place} is {one.dtype} {tuple(one.shape)}, not {other.dtype} {tuple(other.shape)}"
        )
        if not values:
            continue
        one, other = one.detach().cpu().to_dense(), other.detach().to_dense()
        close = close_elements(entry, one, other)
        if not close.all() and (wider := widened(torch.float32)) is not None:
            close |= close_elements(entry, one, tree_leaves(wider)[place].detach().to_dense().to(other.dtype))
        if not close.all() and (times := gaps.times_cpu_error(entry, other.dtype)):
            close |= as_accurate(one, other, tree_leaves(widened(torch.float64))[place].detach(), times)
        assert close.all(), (
            f"result {place}: {int((~close).sum())} of {close.numel()} differ, "
            f"e.g. {one[~close][:3].tolist()} for {other[~close][:3].tolist()}"
        )


def scaled_product(left, scales, right):
    count = scales.shape[-1]
    return (left[..., :count] * scales.unsqueeze(-2)) @ right[..., :count, :]


def power_sums(eigenvalues):
    """They determine the eigenvalues, whatever their order."""
    scale = torch.linalg.vector_norm(eigenvalues, dim=-1, keepdim=True) + 1
    return [scale, *((eigenvalues / scale).pow(1 + k).sum(-1) for k in range(eigenvalues.size(-1)))]


def picked(result, x, args, kwargs, dim_position, default_dim=-1):
    """The values, and the elements that the indices name: ties may be broken either way."""
    if isinstance(result, torch.Tensor) or x.dim() == 0:
        return result
    dim = args[dim_position] if len(args) > dim_position else kwargs.get("dim", default_dim)
    indices = result[1] if result[1].dim() == x.dim() else result[1].unsqueeze(dim)
    return result[0], x.gather(dim, indices)


def top_elements(result, x, args, kwargs):
    dim = args[1] if len(args) > 1 else -1
    return [part.sort(dim).values for part in picked(result, x, args, kwargs, 1)]


def pooled_over_ties(x, gradient):
    """Any one of several equal elements may receive the gradient, so equals are summed."""
    values, group = x.detach().cpu().double().flatten().unique(return_inverse=True)
    return torch.zeros_like(values).index_add(0, group, gradient.cpu().double().flatten()).to(gradient.dtype)


BREAKS_TIES = {"sort", "msort", "topk", "kthvalue", "median", "nanmedian", "mode"}

# Results that are unique only up to sign or order are compared through what defines them.
INVARIANTS = {
    "linalg.svd": lambda r, *_: (r[1], scaled_product(*r)),
    "svd": lambda r, *_: (r[1], scaled_product(r[0], r[1], r[2].mH)),
    "linalg.eigh": lambda r, *_: (r[0], scaled_product(r[1], r[0], r[1].mH)),
    "linalg.eig": lambda r, *_: (
        power_sums(r[0]),
        torch.linalg.solve(r[1], r[1] * r[0].unsqueeze(-2), left=False),
    ),
    "linalg.eigvals": lambda r, *_: power_sums(r),
    "sort": lambda r, x, args, kwargs: r if kwargs.get("stable") else picked(r, x, args, kwargs, 0),
    "argsort": lambda r, x, args, kwargs: picked((r.shape, r), x, args, kwargs, 0),
    "topk": top_elements,
    "kthvalue": lambda *call: picked(*call, 1),
    "median": lambda *call: picked(*call, 0),
    "nanmedian": lambda *call: picked(*call, 0),
    "mode": lambda *call: picked(*call, 0),
}
