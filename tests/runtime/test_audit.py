"""How the audit reads machine code and judges figures. None of this needs its drivers."""

import re
import struct

import pytest

from audit import gaps, gauges
from audit.figures import CASES
from audit.ledger import Kernel, Trace
from audit.limits import Ggml, launches, overhead
from audit.models.workloads import WORKLOADS
from audit.verdicts import judge

pytestmark = pytest.mark.once

WIDE_LOAD = "global_load_b128 v[0:3], v4, s[0:1]"
NARROW_LOAD = "global_load_b32 v0, v4, s[0:1]"
PRODUCT = "v_fmac_f32_e32 v5, v0, v1"
MATRIX = "v_wmma_f32_16x16x16_f16 v[8:11], v[0:7], v[0:7], v[8:11]"
ADDRESS = "v_add_nc_u32_e32 v4, 16, v4"
THREADS = 64


def loop(label, *body, rounds=None):
    end = "s9" if rounds is None else rounds
    closing = ["s_add_u32 s8, s8, 1", f"s_cmp_lt_u32 s8, {end}", f"s_cbranch_scc1 {label}"]
    return ["s_mov_b32 s8, 0", f"{label}:", *body, *closing]


def either(label, first, second):
    return [f"s_cbranch_scc0 {label}", *first, f"s_branch {label}_end", f"{label}:", *second, f"{label}_end:"]


@pytest.fixture
def trace(tmp_path_factory):
    def of(*kernels):
        result = Trace(input_bytes=THREADS * 32)
        for lines in kernels:
            folder = tmp_path_factory.mktemp("kernel")
            (folder / "code").write_text("\n".join(["BB0:", *lines, "s_endpgm"]))
            (folder / "spirv").write_bytes(struct.pack("11I", *[0] * 5, 6 << 16 | 16, 1, 17, THREADS, 1, 1))
            result.launches.append((Kernel(folder / "code", folder / "spirv", 0, {}), 1))
        return result

    return of


def test_the_main_loop_is_counted_along_its_interior(trace):
    loads = either("edge", [WIDE_LOAD], [NARROW_LOAD, ADDRESS] * 4)
    epilogue = loop("store", NARROW_LOAD, PRODUCT, ADDRESS)
    work = trace(loop("main", *loads, ADDRESS, *loop("depth", PRODUCT, PRODUCT, rounds=4)) + epilogue)
    assert (gauges.overhead(work), gauges.narrowest_load(work)) == (1 / 8, 16)


def test_loads_in_a_loop_of_unknown_length_meet_no_limit(trace):
    work = trace(loop("main", *loop("fill", WIDE_LOAD, ADDRESS), MATRIX))
    assert judge(overhead(100), [work], {}, None, False).fails


def test_every_kernel_that_multiplies_tiles_must_use_the_matrix_units(trace):
    on_units = loop("main", WIDE_LOAD, MATRIX)
    on_vectors = loop("main", WIDE_LOAD, "ds_store_b128 v4, v[0:3]", *[PRODUCT] * 64)
    assert gauges.uses_matrix_units(trace(on_units, loop("rows", WIDE_LOAD, PRODUCT)))
    assert not gauges.uses_matrix_units(trace(on_units, on_vectors))


@pytest.mark.parametrize(
    ("code", "reads"),
    [
        ([WIDE_LOAD, *either("edge", [WIDE_LOAD], [NARROW_LOAD] * 4)], 1),
        (loop("kept", WIDE_LOAD, rounds=2), 1),
        (loop("first", WIDE_LOAD, rounds=2) + loop("second", WIDE_LOAD, rounds=2), 2),
        (loop("peak", WIDE_LOAD) + loop("total", WIDE_LOAD) + loop("write", WIDE_LOAD), 3),
    ],
)
def test_passes_over_the_input_are_counted(trace, code, reads):
    assert gauges.input_reads(trace(code)) == reads


@pytest.mark.parametrize(
    ("limit", "gap", "strict", "fails"),
    [
        (2, None, True, False),
        (1, None, False, True),
        (1, "known", False, False),
        (1, "known", True, True),
        (2, "known", False, True),
        (None, None, True, False),
    ],
)
def test_a_known_gap_excuses_only_a_miss(trace, limit, gap, strict, fails):
    assert judge(launches(limit), [trace([], [])], {}, gap, strict).fails == fails


def test_work_that_does_not_run_fails():
    assert judge(launches(None), ["out of memory"], {}, "known", False).fails


@pytest.mark.parametrize(("times", "fails"), [(1.9, True), (2, False)])
def test_a_limit_can_follow_ggml(trace, times, fails):
    ours, theirs = (trace(loop("main", WIDE_LOAD, MATRIX, *[ADDRESS] * count)) for count in (2, 1))
    assert judge(overhead(Ggml("matmul", times)), [ours], {"matmul": theirs}, None, False).fails == fails


def test_names_are_unique_and_every_gap_names_a_figure():
    assert len({case.name for case in CASES}) == len(CASES)
    figures = [(case.name, figure.name) for case in CASES for figure in case.figures]
    figures += [(it.name, figure) for it in WORKLOADS for figure in ("time", "memory")]
    for cases, figure, _ in gaps.KNOWN_GAPS:
        assert any(name == figure and re.fullmatch(cases, case) for case, name in figures), cases
