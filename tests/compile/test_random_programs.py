"""Random programs of views, formulas and folds give eager mode's results when they are compiled."""

import random

import pytest
import torch
import torch.nn.functional as F
from compiling import check_compiled, run
from support import assert_same, slow_but, whole

# All are exact on small whole numbers, in any order of summation.
STEPS = [
    lambda x, y, dim: x + y.sum(),
    lambda x, y, dim: x * 2 - x.flip(dim),
    lambda x, y, dim: torch.where(x > 1, x, -x).clamp(-5, 5),
    lambda x, y, dim: x - x.amax(dim, keepdim=True),
    lambda x, y, dim: x.sum(dim, keepdim=True).to(x.dtype).remainder(7),
    lambda x, y, dim: x.argmin(dim, keepdim=True).to(x.dtype).remainder(5) + x,
    lambda x, y, dim: x.transpose(0, dim),
    lambda x, y, dim: x.reshape(x.shape[::-1]),
    lambda x, y, dim: x.movedim(dim, 0)[::2],
    lambda x, y, dim: torch.cat([x, x.abs()], dim),
    lambda x, y, dim: F.pad(x, (1, 2), value=1),
    lambda x, y, dim: x.gather(dim, x.abs().long() % x.size(dim)),
    lambda x, y, dim: x.roll(2, dim).floor_divide(2),
    lambda x, y, dim: (x > 0).any(dim, keepdim=True) * x,
    lambda x, y, dim: x.clone().narrow(dim, 0, 1).mul_(2) + x.tril(),
    lambda x, y, dim: x + y[: x.size(-1)].amin(),
]
DTYPES = [torch.float32, torch.float64, torch.bfloat16, torch.int64, torch.int8, torch.float16]


@pytest.mark.parametrize("seed", slow_but(range(60), *range(4)))
@pytest.mark.once
def test_a_random_program(both_plans, seed):
    draw = random.Random(seed)
    shape = [draw.choice([1, 2, 3, 8, 12, 40]) for _ in range(3)]
    steps = [(draw.choice(STEPS), draw.randrange(3), draw.random()) for _ in range(7)]

    def program(x, y):
        values = [x]
        for step, dim, source in steps:
            values.append(step(values[int(source**0.3 * len(values))], y, dim))
        return values[-3:]

    x, y = (whole(*it, dtype=DTYPES[seed % len(DTYPES)], seed=seed) for it in (shape, [9]))
    check_compiled(program, x, y, options={"dynamic": seed % 5 == 1}, rtol=0, atol=0)


# These change a value in place, most through a view, or give a view that a later step may change.
CHANGES = [
    lambda x, rate, dim: x.mul_(rate),
    lambda x, rate, dim: x.narrow(dim, 0, 1).add_(rate),
    lambda x, rate, dim: x.transpose(0, dim)[::2].sub_(x.sum().detach().remainder(3)),
    lambda x, rate, dim: x.add_(x.flip(dim), alpha=rate),
    lambda x, rate, dim: x.masked_fill_(x > 1, rate),
    lambda x, rate, dim: x.movedim(dim, 0)[-1:].copy_(x.movedim(dim, 0)[:1].clone()),
    lambda x, rate, dim: x.index_copy_(dim, x.new_zeros(1).long(), x.narrow(dim, -1, 1) * rate),
    lambda x, rate, dim: x.transpose(dim, -1),
    lambda x, rate, dim: x.narrow(dim, x.size(dim) // 2, 1),
    lambda x, rate, dim: x * rate - x.sum(dim, keepdim=True),
]


@pytest.mark.parametrize("seed", slow_but(range(40), *range(3)))
@pytest.mark.once
def test_a_random_program_of_views_and_mutations_over_changing_scalars(seed):
    draw = random.Random(seed)
    shape = [draw.choice([1, 2, 3, 8]) for _ in range(3)]
    steps = [(draw.choice(CHANGES), draw.randrange(3), draw.random()) for _ in range(6)]
    grad = seed % 2 == 1

    def program(x, rate):
        values = [x * 1 if grad else x]  # without gradients, the argument itself changes
        for step, dim, source in steps:
            values.append(step(values[int(source * len(values))], rate, dim))
        return values[0] + 1, *values[-3:]

    compiled = torch.compile(program, fullgraph=True, mode="reduce-overhead" if seed % 3 == 2 else None)
    for call, rate in enumerate((2.0, -1.0, 0.5, 0.5, 0.5)):
        x = whole(*shape, dtype=torch.float64, seed=call)
        arguments = x.mT.contiguous().mT if seed % 4 > 1 else x, rate
        assert_same(run(compiled, arguments, grad)[0], run(program, arguments, grad)[0])
