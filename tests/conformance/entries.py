"""Runs one OpInfo entry in one dtype."""

import contextlib
import dataclasses
import functools
import itertools
import unittest
import warnings

import torch
from support import DTYPES, sample, twin
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from conformance import gaps
from conformance.agreement import BREAKS_TIES, INVARIANTS, assert_agree, pooled_over_ties
from conformance.layouts import ComparingLayouts, channels_last, transposed

LARGE_SAMPLE = 2**19  # elements
SPARSE_LAYOUTS = (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc)
ENTRIES = {entry.full_name: entry for entry in op_db if not gaps.is_out_of_scope(entry.full_name)}


def dtypes_of(entry):
    return [dtype for dtype in DTYPES if entry.supports_dtype(dtype, "cpu")]


def spread(items, most):
    """At most so many, evenly from first to last."""
    items = list(items)
    return (
        items
        if len(items) <= most
        else [items[i * (len(items) - 1) // max(most - 1, 1)] for i in range(most)]
    )


def affordable(cases, most):
    """A software renderer needs minutes for each of the largest samples, so one stands for them all."""
    small, large = [], []
    for case in cases:
        tensors = [t for t in tree_leaves((case.input, case.args)) if isinstance(t, torch.Tensor)]
        (large if sum(map(torch.numel, tensors)) > LARGE_SAMPLE else small).append(case)
    return spread(small, most) + large[:1]


def sparse_cases(entry, dtype, layout):
    """The entry's own samples for a layout, or else its dense ones with the input converted."""
    with contextlib.suppress(NotImplementedError, unittest.SkipTest):
        return list(entry.sample_inputs_sparse(layout, "cpu", dtype))
    blocks = (1, 1) if layout in (torch.sparse_bsr, torch.sparse_bsc) else None
    cases = []
    for case in entry.sample_inputs("cpu", dtype):
        if torch.is_tensor(case.input) and (layout == torch.sparse_coo or case.input.dim() == 2):
            case.input = case.input.to_sparse(layout=layout, blocksize=blocks)
            cases.append(case)
    return cases


def with_gaps_and_offset(tensor):
    if tensor.layout != torch.strided:
        return tensor
    padded = tensor.new_zeros(*tensor.shape, 2)
    padded[..., 1] = tensor
    return padded[..., 1]


class Call:
    """One sample's arguments, copied to a device."""

    def __init__(self, entry, case, device, prepare=lambda tensor: tensor):
        def move(value):
            if isinstance(value, torch.Tensor):
                return twin(prepare(value.detach()), device).requires_grad_(value.requires_grad)
            if getattr(value, "acc_policy", None) == "auto":  # which means another algorithm on the CPU
                return dataclasses.replace(value, acc_policy="compact")
            return device if isinstance(value, str | torch.device) and str(value) == "cpu" else value

        self.entry, self.device = entry, device
        self.x, self.args, self.kwargs = tree_map(move, (case.input, case.args, case.kwargs))
        if entry.name == "tensor_split":
            self.args = case.args  # its indices must stay on the CPU

    def __call__(self, function=None, **extra):
        result = (function or self.entry)(self.x, *self.args, **self.kwargs, **extra)
        invariant = INVARIANTS.get(self.entry.name)
        return invariant(result, self.x, self.args, self.kwargs) if invariant else result

    def values(self):
        return self()

    def gradients(self):
        def differentiable(tree):
            return [t for t in tree_leaves(tree) if isinstance(t, torch.Tensor) and t.requires_grad]

        outputs = [t.to_dense() for t in differentiable(self())]
        # Weights that half precision holds exactly, so that a run in float32 has the same ones.
        weights = [(sample(*t.shape, dtype=torch.int8) / 128).to(t.device, t.dtype) for t in outputs]
        inputs = differentiable((self.x, self.args, self.kwargs))
        gradients = torch.autograd.grad(outputs, inputs, weights, materialize_grads=True) if outputs else ()
        return (
            pooled_over_ties(self.x, *gradients)
            if gradients and self.entry.name in BREAKS_TIES
            else gradients
        )

    def into_out(self):
        fresh = self.entry(self.x, *self.args, **self.kwargs)
        out = tree_map_only(torch.Tensor, lambda t: with_gaps_and_offset(torch.zeros_like(t)), fresh)
        written = self(out=out if isinstance(out, torch.Tensor | list) else tuple(out))
        # Some CPU kernels ignore the strides of out=, so the reference is the functional form.
        if self.device == "cpu" and self.entry.name not in gaps.IGNORES_OUT:
            return self()
        return out if written is None else written

    def in_place(self):
        self(self.entry.inplace_variant)
        return self.x


class CompiledCall(Call):
    def __call__(self, function=None):
        def through_compiler(*args, **kwargs):
            torch.compiler.reset()
            graph_breaks = torch._dynamo.utils.counters["graph_break"]
            graph_breaks.clear()
            result = torch.compile(lambda: operator(*args, **kwargs))()
            assert not (given_up := [it for it in graph_breaks if "Backend compiler" in it]), given_up[0]
            return result

        operator = function or self.entry.op
        return super().__call__(through_compiler)


def compare(entry, case, dtype, on_vk, form, prepare=lambda tensor: tensor):
    try:
        expected = form(Call(entry, case, "cpu", prepare))
    except Exception:
        return  # the CPU does not offer this form of this sample

    def widened(real):
        def widen(tensor):
            inexact = tensor.is_floating_point() or tensor.is_complex()
            return prepare(tensor.to(torch.promote_types(tensor.dtype, real)) if inexact else tensor)

        is_narrower = (
            dtype.is_floating_point or dtype.is_complex
        ) and dtype.to_real().itemsize < real.itemsize
        return form(Call(entry, case, "cpu", widen)) if is_narrower else None

    actual = form(on_vk(entry, case, "vk", prepare))
    arbitrary = gaps.has_arbitrary_values(entry) or gaps.drops_attention_weights(entry, case)
    assert_agree(entry, actual, expected, widened, values=not arbitrary)


def compare_layouts(entry, case, form, prepare):
    call = Call(entry, case, "vk", prepare)
    # Some samples are refused in another layout, on the CPU too.
    with ComparingLayouts() as mode, contextlib.suppress(Exception):
        form(call)
        torch.vk.synchronize()
    assert not mode.differences, mode.differences[0]


def expect_error(entry, case):
    def raised(device):
        try:
            Call(entry, case.sample_input, device)()
            torch.vk.synchronize()
        except Exception as error:
            return error

    expected = raised("cpu")
    # An index found bad on the device is an IndexError, whichever of the two the CPU chose.
    accepted = (type(expected), IndexError)
    assert expected is None or isinstance(actual := raised("vk"), accepted), (
        f"{actual!r} instead of {expected!r}"
    )


def checks(entry, dtype, most, compiled):
    """Yields each check's label, its sample, and a function that runs it."""
    cases = affordable(entry.sample_inputs("cpu", dtype), most)
    few = cases[-1:] if compiled else spread(cases, max(most // 4, 2))
    forms = [("value", cases, Call.values)]
    if not entry.name.startswith("as_strided"):
        forms.append(("strided", few, Call.values, with_gaps_and_offset))
    if entry.supports_out and not compiled:
        forms.append(("out", few, Call.into_out))
    if entry.inplace_variant:
        forms.append(("in place", [case for case in few if not case.broadcasts_input], Call.in_place))
    if entry.supports_autograd and dtype in entry.supported_backward_dtypes("cpu"):
        forms.append(("gradient", affordable(entry.sample_inputs("cpu", dtype, True), most), Call.gradients))
    for layout in filter(entry.supports_sparse_layout, [] if compiled else SPARSE_LAYOUTS):
        forms.append((str(layout), spread(sparse_cases(entry, dtype, layout), most), Call.values))
    on_vk = CompiledCall if compiled else Call
    for label, chosen, *how in forms:
        for case in chosen:
            yield label, case, lambda case=case, how=how: compare(entry, case, dtype, on_vk, *how)
    if compiled and not entry.name.startswith("as_strided"):
        form, chosen = (Call.gradients, forms[-1][1]) if forms[-1][0] == "gradient" else (Call.values, cases)
        for case, prepare in itertools.product(chosen, (torch.Tensor.detach, transposed, channels_last)):
            yield "traced layout", case, functools.partial(compare_layouts, entry, case, form, prepare)
    usual_dtype = torch.float32 if entry.supports_dtype(torch.float32, "cpu") else torch.int64
    if entry.error_inputs_func and dtype == usual_dtype and not compiled:
        for case in itertools.islice(entry.error_inputs("cpu"), 4 * most):
            yield "error", case.sample_input, lambda case=case: expect_error(entry, case)


def run_entry(name, dtype, most, compiled):
    """Gives "device", "fallback" or "failed", and the operators or the reason."""
    before = torch.vk.cpu_fallbacks()
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for label, case, run in checks(ENTRIES[name], dtype, most, compiled):
            try:
                run()
                torch.vk.synchronize()
            except Exception as error:
                reason = " ".join(str(error).split())[:300]
                return "failed", f"{label}: {type(error).__name__}: {reason} | {case.summary()[:260]}"
    on_cpu = [op for op, count in torch.vk.cpu_fallbacks().items() if count != before.get(op)]
    return ("fallback", ", ".join(on_cpu)) if on_cpu else ("device", "")
