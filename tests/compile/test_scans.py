"""associative_scan against a loop on the CPU."""

import pytest
import torch
from support import check, launches_of, sample
from torch._higher_order_ops.associative_scan import associative_scan

pytestmark = pytest.mark.once


def recurrence(earlier, later):
    return earlier[0] * later[0], later[0] * earlier[1] + later[1]


def scan(step, *tensors, dim=0, reverse=False):
    if tensors[0].is_vk:
        return torch.compile(lambda *it: associative_scan(step, it, dim, reverse), fullgraph=True)(*tensors)
    states = []
    for element in list(zip(*(it.unbind(dim) for it in tensors), strict=True))[:: -1 if reverse else 1]:
        states.append(step(states[-1], element) if states else element)
    return tuple(torch.stack(it[:: -1 if reverse else 1], dim) for it in zip(*states, strict=True))


@pytest.mark.parametrize(
    ("shape", "dim", "reverse"), [((3, 300), 1, False), ((9, 4), 0, True), ((1, 2), 0, False)]
)
def test_a_recurrence_and_its_gradients(both_plans, shape, dim, reverse):
    tensors = sample(*shape, dtype=torch.float64).sigmoid(), sample(*shape, dtype=torch.float64, seed=1)
    check(lambda *it: scan(recurrence, *it, dim=dim, reverse=reverse), *tensors, grad=True)


def test_a_long_one_takes_few_launches(gpu_plan):
    tensors = sample(20000).sigmoid(), sample(20000, seed=1)
    check(lambda *it: scan(recurrence, *it), *tensors)
    assert launches_of(lambda *it: scan(recurrence, *it), *tensors) <= 3


def test_constants_choices_and_mixed_dtypes():
    def segmented(earlier, later):
        return earlier[0] | later[0], torch.where(later[0], later[1], (earlier[1] + later[1]) % 7)

    check(lambda *it: scan(segmented, *it), sample(700) > 1, (sample(700, seed=1).abs() * 3).long() % 7)


def test_complex_numbers():
    decay, drive = sample(20, 3, dtype=torch.complex128), sample(20, 3, dtype=torch.complex128, seed=1)
    check(lambda *it: scan(recurrence, *it), decay / 4, drive)


def test_gradients_of_mixed_dtypes():
    decay, drive = sample(20, 3).sigmoid(), sample(20, 3, dtype=torch.float64, seed=1)
    check(lambda *it: scan(recurrence, *it), decay, drive, grad=True, rtol=1e-5, atol=1e-5)
