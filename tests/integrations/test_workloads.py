"""Short runs of whole programs. Each has `run(device)`, and a `TOLERANCE` against the CPU's results."""

import runpy
from pathlib import Path

import pytest
import torch

WORKLOADS = sorted(Path(__file__).with_name("workloads").glob("*.py"))


@pytest.mark.slow
@pytest.mark.parametrize("path", WORKLOADS, ids=lambda it: it.stem)
def test_a_workload_gives_the_cpus_results(path):
    workload = runpy.run_path(path)
    actual, expected = workload["run"]("vk"), workload["run"]("cpu")
    assert actual.keys() == expected.keys()
    for name, reference in expected.items():
        result = actual[name]
        assert (result.dtype, result.shape) == (reference.dtype, reference.shape), name
        if reference.is_floating_point() or reference.is_complex():
            result, reference = result.cdouble(), reference.cdouble()
            assert (result - reference).norm() <= workload["TOLERANCE"] * reference.norm(), name
        else:
            assert torch.equal(result, reference), name
