"""Random programs of views, formulas and folds give eager mode's results when they are compiled."""

import random

import pytest
import torch
import torch.nn.functional as F
from compiling import check_compiled
from support import whole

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


@pytest.mark.parametrize(
    "seed", [pytest.param(it, marks=() if it < 4 else pytest.mark.slow) for it in range(60)]
)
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
