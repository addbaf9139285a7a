"""Eigenvalues and singular values. Vectors are unique only up to phase, so their equations are checked."""

import pytest
import torch
from support import assert_same, check, launches_of, sample
from torch import linalg

slow = pytest.mark.slow
each_dtype = pytest.mark.parametrize(
    "dtype",
    [torch.float32, *(pytest.param(d, marks=slow) for d in (torch.cfloat, torch.double, torch.cdouble))],
)


def with_spectrum(values, dtype):
    q = linalg.qr(sample(len(values), len(values), dtype=dtype)).Q
    return (q * values.to(dtype)) @ q.mH


def hard_matrices(n, dtype):
    """Symmetric ones with repeated, clustered, graded and vanishing eigenvalues."""
    steps = torch.arange(n, dtype=torch.double)
    beside = torch.diag(torch.ones(n - 1), 1)
    grades = 0.2**steps
    plain = [
        torch.zeros(n, n),
        torch.ones(n, n),
        torch.eye(n),
        beside + beside.T,
        torch.diag((steps - n // 2).abs()) + beside + beside.T,  # Wilkinson's
        torch.eye(n) + 1e-7 * (beside + beside.T),
        1 / (1 + steps + steps[:, None]),  # Hilbert's
        grades * grades[:, None] * (1 + torch.eye(n)),
    ]
    spectra = [steps % 2, 1 + 1e-6 * steps, 1 + 1e-15 * steps, grades, steps - n / 2]
    return torch.stack([*(a.to(dtype) for a in plain), *(with_spectrum(s, dtype) for s in spectra)])


def assert_factors(a, left, values, right):
    """a = left diag(values) right, with orthonormal vectors, to a few epsilons."""
    bound = 40 * torch.finfo(a.dtype).eps
    a, left, values, right = (t.cpu().to(torch.cdouble) for t in (a, left, values, right))
    count = values.shape[-1]
    rest = a - (left[..., :count] * values.unsqueeze(-2)) @ right[..., :count, :]
    assert (linalg.matrix_norm(rest) <= bound * linalg.matrix_norm(a)).all()
    for q in (left, right.mH):
        assert (q.mH @ q - torch.eye(q.shape[-1])).abs().max() <= bound


def check_eigh(a):
    values, vectors = linalg.eigh(a.to("vk"))
    assert (values.cpu().diff() >= 0).all()
    assert_factors(a, vectors, values, vectors.mH)


def check_svd(a, full_matrices=False):
    u, values, vh = linalg.svd(a.to("vk"), full_matrices)
    assert (values.cpu().diff() <= 0).all()
    assert (values.cpu() >= 0).all()
    assert_factors(a, u, values, vh)


@each_dtype
@pytest.mark.parametrize("n", [1, 2, 3, 4, 5, 21, 37])
def test_hard_matrices(dtype, n):
    check_eigh(hard_matrices(n, dtype))
    check_svd(hard_matrices(n, dtype))


@each_dtype
@pytest.mark.parametrize("n", [2, 3, 4])
def test_many_tiny_matrices(dtype, n):
    a = sample(3000, n, n, dtype=dtype)
    a[:1000] = sample(1000, n, n, dtype=torch.bool)
    a[1000:2000, 0] = a[1000:2000, 1] / 3
    check_svd(a)
    check_eigh(a + a.mH)
    assert max(launches_of(linalg.svd, a), launches_of(linalg.eigh, a)) <= 4


@each_dtype
def test_a_gpu_reduces_in_two_launches_a_column(gpu_plan, dtype):
    check_eigh(hard_matrices(9, dtype))
    check_svd(hard_matrices(9, dtype))
    a = sample(128, 128, dtype=dtype)
    assert max(launches_of(linalg.eigvalsh, a), launches_of(linalg.svdvals, a)) < 2.5 * 128


@slow
@pytest.mark.core
@each_dtype
@pytest.mark.parametrize("n", [16, 17, 18, 34, 65])
def test_reductions_around_the_sizes_of_slices_and_panels(both_plans, dtype, n):
    a = sample(2, 2 * n + 1, n, dtype=dtype)
    check_eigh(a[:, :n] + a[:, :n].mH)
    for rows in (n, 2 * n, 2 * n + 1):
        check_svd(a[:, :rows], full_matrices=True)


@slow
@pytest.mark.core
@pytest.mark.parametrize("dtype", [torch.float32, torch.cfloat])
def test_more_columns_than_a_team_has_members(both_plans, dtype):
    a = sample(290, 290, dtype=dtype)
    check_eigh(a + a.mH)
    check_svd(a)


@slow
@pytest.mark.core
@pytest.mark.parametrize("step", [1e-12, 1e12])
def test_slices_of_very_different_sizes(both_plans, step):
    grades = (step ** torch.arange(-1.0, 3)).repeat_interleave(12)
    grades[14:35] = 0
    check_svd(sample(48, 48) * grades[:, None])
    check_eigh((sample(48, 48) + sample(48, 48).T) * grades.sqrt() * grades.sqrt()[:, None])


@each_dtype
@pytest.mark.parametrize("n", [3, 5])
@pytest.mark.parametrize("uplo", "LU")
def test_eigh_reads_one_triangle(dtype, n, uplo):
    def rebuilt(a):
        values, vectors = linalg.eigh(a, uplo)
        return linalg.eigvalsh(a, uplo), (vectors * values.unsqueeze(-2)) @ vectors.mH

    check(rebuilt, sample(2, n, n, dtype=dtype))


@each_dtype
@pytest.mark.parametrize("shape", [(2, 7, 4), (4, 7), (2, 20, 6), (1, 5), (5, 1)])
@pytest.mark.parametrize("full_matrices", [False, True])
def test_svd_shapes(dtype, shape, full_matrices):
    check_svd(sample(*shape, dtype=dtype), full_matrices)
    check(linalg.svdvals, sample(*shape, dtype=dtype))


@pytest.mark.parametrize("scale", [1e-30, 1e30])
@pytest.mark.parametrize("n", [3, 5])
def test_near_the_ends_of_the_range(n, scale):
    a = with_spectrum(torch.arange(n), torch.float32) * scale
    check_eigh(a)
    check_svd(a)


def test_a_small_block_keeps_its_digits():
    a = torch.block_diag(torch.ones(1, 1), 1e-25 * torch.tensor([[2.0, 1], [1, 2]]))
    check(lambda a: (linalg.eigvalsh(a), linalg.svdvals(a)), a, rtol=1e-6, atol=0)


@pytest.mark.core
def test_diagonal_matrices_are_exact():
    a = torch.diag(torch.tensor([3, 0, -1e-25, 0.1, 3]))
    assert_same(linalg.eigvalsh(a.to("vk")), a.diag().sort().values, exact=True)
    assert_same(linalg.svdvals(a.to("vk")), a.diag().abs().sort(descending=True).values, exact=True)
    check(lambda a: (linalg.eigh(a), linalg.svd(a)), torch.eye(4))


@pytest.mark.parametrize("n", [4, 5])
def test_non_finite_input(n):
    a = torch.eye(n).repeat(2, 1, 1)
    a[1, 2, 1] = torch.inf
    values = linalg.svd(a.to("vk")).S.cpu()
    assert values[0].eq(1).all()
    assert values[1].isnan().all()
    a[1, 2, 1] = torch.nan
    with pytest.raises(linalg.LinAlgError, match=r"Batch element 1.*non-finite"):
        linalg.svd(a.to("vk"))
    with pytest.raises(linalg.LinAlgError, match=r"Batch element 1.*failed to converge"):
        linalg.eigh(a.to("vk"))


@slow
def test_every_plan(every_plan):
    check_svd(sample(2, 300, 40))
