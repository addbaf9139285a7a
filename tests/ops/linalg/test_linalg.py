"""Triangular systems, Cholesky, LU, QR, least squares and the matrix exponential."""

import itertools

import pytest
import torch
from support import check, launches_of, sample
from torch import linalg
from torch.utils._pytree import tree_leaves

slow = pytest.mark.slow
DTYPES = [
    torch.float32,
    torch.complex64,
    *(pytest.param(d, marks=slow) for d in (torch.double, torch.cdouble)),
]
each_dtype = pytest.mark.parametrize("dtype", DTYPES)
# Within one panel, and across two.
each_size = pytest.mark.parametrize("n", [3, 37])


def near_identity(*shape, dtype=torch.float32):
    """Well conditioned, so results can be compared element by element."""
    return sample(*shape, dtype=dtype) / (4 * max(shape[-2:]) ** 0.5) + torch.eye(*shape[-2:])


def needs_pivoting(*shape, dtype=torch.float32):
    rows = torch.randperm(shape[-2], generator=torch.Generator().manual_seed(1))
    return near_identity(*shape, dtype=dtype)[..., rows, :]


def positive_definite(*shape, dtype=torch.float32):
    a = near_identity(*shape, dtype=dtype)
    return a @ a.mH


@each_dtype
@pytest.mark.parametrize(("upper", "left", "unit"), list(itertools.product([False, True], repeat=3)))
def test_solve_triangular(dtype, upper, left, unit):
    def solve(a, b):
        return linalg.solve_triangular(a, b if left else b.mH, upper=upper, left=left, unitriangular=unit)

    a, b = near_identity(2, 37, 37, dtype=dtype), sample(3, 1, 37, 2, dtype=dtype)
    check(solve, a, b)
    check(solve, a.mH, b)
    check(solve, a[0], b[0, 0])
    check(solve, a[0].mH._neg_view(), b[0, 0].conj())


@each_dtype
@each_size
@pytest.mark.parametrize("upper", [False, True])
def test_cholesky(dtype, n, upper):
    a = positive_definite(2, n, n, dtype=dtype)
    check(lambda a: linalg.cholesky(a, upper=upper), a)
    factor = linalg.cholesky(a, upper=upper)
    check(lambda b, factor: torch.cholesky_solve(b, factor, upper), sample(n, 2, dtype=dtype), factor)
    check(lambda factor: torch.cholesky_inverse(factor, upper), factor)
    check(lambda factor: torch.cholesky_inverse(factor, upper), factor[:0])


@pytest.mark.core
def test_cholesky_reports_the_first_bad_minor():
    a = positive_definite(4, 37, 37)
    a[0, 35, 35], a[1, 2, 2], a[1, 5, 5], a[2, 7, 7] = -1, 0, -1, torch.nan
    assert linalg.cholesky_ex(a.to("vk")).info.tolist() == [36, 3, 8, 0]
    with pytest.raises(linalg.LinAlgError, match="leading minor of order 36"):
        linalg.cholesky(a.to("vk"))
    with pytest.raises(linalg.LinAlgError, match="diagonal element 2 is zero"):
        torch.cholesky_inverse(torch.tensor([[1.0, 0], [1, 0]], device="vk"))


@each_dtype
@pytest.mark.parametrize("shape", [(2, 3, 3), (37, 37), (2, 40, 35), (35, 40), (0, 3, 3), (2, 0)])
def test_lu(dtype, shape):
    check(lambda a: (linalg.lu_factor(a), linalg.lu(a)), needs_pivoting(*shape, dtype=dtype))


@each_dtype
@pytest.mark.parametrize(("left", "adjoint"), list(itertools.product([False, True], repeat=2)))
def test_lu_solve(dtype, left, adjoint):
    factors = linalg.lu_factor(needs_pivoting(2, 1, 19, 19, dtype=dtype))
    check(
        lambda *given: linalg.lu_solve(*given, left=left, adjoint=adjoint),
        *factors,
        sample(3, 19, 19, dtype=dtype),
    )


def test_built_on_lu(every_plan):
    a = needs_pivoting(2, 5, 5)
    check(linalg.solve, a, sample(2, 5))
    check(linalg.inv, a)


@pytest.mark.parametrize(
    "dtype", [torch.float32, *(pytest.param(it, marks=slow) for it in (torch.complex64, torch.double))]
)
@pytest.mark.parametrize("n", [1, 32, 33, *(pytest.param(n, marks=slow) for n in (128, 129, 300))])
def test_factorisations_around_the_sizes_of_blocks(both_plans, dtype, n):
    check(lambda a: linalg.cholesky(a, upper=n % 2 == 0), positive_definite(2, n, n, dtype=dtype))
    check(lambda a: (linalg.lu_factor(a), linalg.inv(a)), needs_pivoting(2, n, n, dtype=dtype))
    check(torch.geqrf, near_identity(2, n + 1, n, dtype=dtype))


@pytest.mark.parametrize("shape", [(2, 700, 33), (33, 700), (9000, 2)])
def test_factorisations_of_narrow_matrices(both_plans, shape):
    check(linalg.lu_factor, needs_pivoting(*shape))
    check(torch.geqrf, near_identity(*shape))


def test_a_tall_panel_reports_its_first_zero_pivot(both_plans):
    a = needs_pivoting(2, 400, 40)
    a[0, :, 35], a[1, :, 3], a[1, :, 7] = 0, 0, 0
    assert linalg.lu_factor_ex(a.to("vk")).info.tolist() == [36, 4]
    kept = linalg.lu_factor(near_identity(400, 40).to("vk"), pivot=False)
    assert kept.pivots.tolist() == list(range(1, 41))


def test_small_matrices_take_two_launches(both_plans):
    a = positive_definite(70, 8, 8)
    check(linalg.inv_ex, a)  # the first call also makes the identity
    for function in (linalg.inv_ex, linalg.det, linalg.cholesky_ex, lambda a: linalg.solve_ex(a, a)):
        assert launches_of(function, a) <= 2


def test_determinants():
    check(linalg.det, needs_pivoting(2, 5, 5).mT, grad=True)
    check(linalg.det, needs_pivoting(2, 5, 5, dtype=torch.complex64), grad=True)
    check(linalg.det, sample(2, 0, 0))
    check(lambda a: (linalg.det(a), linalg.slogdet(a)), needs_pivoting(2, 5, 5), grad=True)


def test_singular_matrices():
    a = torch.tensor([[[1.0, 2, 3], [2, 4, 6], [0, 0, 1]], [[0, 1, 1], [0, 1, 1], [0, 1, 1]]])
    check(linalg.lu_factor_ex, a)
    with pytest.raises(linalg.LinAlgError, match="diagonal element 2 is zero"):
        linalg.inv(a.to("vk"))
    with pytest.raises(linalg.LinAlgError, match="singular"):
        linalg.solve(a.to("vk"), a.to("vk"))


@each_dtype
def test_dependent_rows_cancel_exactly(dtype):
    repeated = sample(50, 4, 4, dtype=dtype)
    repeated[:, 3] = repeated[:, 0]
    assert linalg.lu_factor_ex(repeated.to("vk")).info.tolist() == [4] * 50
    # The CPU's answer depends on whether its BLAS fuses the update.
    assert linalg.lu_factor_ex(torch.tensor([[1, 2], [3, 6]], dtype=dtype, device="vk")).info == 2


def test_bad_operands():
    a = torch.eye(2, device="vk")
    with pytest.raises(RuntimeError, match="pivots must lie between"):
        linalg.lu_solve(a, torch.tensor([3, 0], dtype=torch.int32, device="vk"), a).cpu()
    with pytest.raises(RuntimeError, match="same device"):
        linalg.lu_solve(a.cpu(), torch.tensor([1, 2], dtype=torch.int32), a)
    with pytest.raises(RuntimeError, match="same device"):
        linalg.solve_triangular(a.cpu(), a, upper=True)
    with pytest.raises(NotImplementedError, match="Half"):
        linalg.cholesky(a.half())


@each_dtype
@pytest.mark.parametrize("shape", [(2, 4, 3), (40, 35), (35, 40), (1, 1), (3, 0)])
def test_qr(dtype, shape):
    a = near_identity(*shape, dtype=dtype)
    check(lambda a: (torch.geqrf(a), linalg.qr(a), linalg.qr(a, "complete")), a)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_qr_near_the_ends_of_the_range(scale):
    check(lambda a: linalg.qr(a * scale).Q, near_identity(5, 3))


@each_dtype
@pytest.mark.parametrize(("left", "transpose"), list(itertools.product([False, True], repeat=2)))
@pytest.mark.parametrize("n", [37, pytest.param(260, marks=slow, id="wide panels")])
def test_ormqr(dtype, left, transpose, n):
    packed = torch.geqrf(sample(n, n - 2, dtype=dtype))
    check(lambda *given: torch.ormqr(*given, left, transpose), *packed, sample(n, n, dtype=dtype))


@pytest.mark.parametrize("driver", ["gels", "gelsy", "gelsd"])
@pytest.mark.parametrize("shape", [(2, 6, 4), (4, 6), (0, 2)])
def test_least_squares(driver, shape):
    check(lambda a, b: linalg.lstsq(a, b, driver=driver), near_identity(*shape), sample(*shape[:-1], 2))


def test_least_squares_without_full_rank():
    a = torch.tensor([[1.0, 0], [2, 0], [3, 0]])
    check(lambda a, b: linalg.lstsq(a, b, driver="gelsd"), a, sample(3))
    with pytest.raises(linalg.LinAlgError, match="full rank"):
        linalg.lstsq(a.to("vk"), a.to("vk"), driver="gels")


@pytest.mark.parametrize("dtype", [torch.float32, pytest.param(torch.cdouble, marks=slow)])
def test_matrix_exp(dtype):
    a = sample(4, 4, dtype=dtype)
    scales = torch.tensor([0, 1e-3, 0.4, 3, torch.nan])[:, None, None]
    check(linalg.matrix_exp, (a - a.mH) * scales)


def test_autocast_leaves_factorisations_alone():
    a = near_identity(40, 40).to("vk")
    with torch.autocast("vk"):
        inside = linalg.qr(a)
    assert all(map(torch.equal, inside, linalg.qr(a)))


@pytest.mark.parametrize("dtype", [torch.int16, torch.complex64])
def test_cross(dtype):
    check(
        lambda a, b: linalg.cross(a, b, dim=1),
        sample(2, 3, 4, dtype=dtype),
        sample(1, 3, 4, dtype=dtype, seed=1),
    )


@pytest.mark.parametrize(
    "factor", [linalg.qr, torch.geqrf, linalg.lu_factor, linalg.cholesky, linalg.eigh, linalg.svd, linalg.inv]
)
def test_an_empty_batch_of_huge_matrices_takes_no_steps(factor):
    results = factor(torch.empty(0, 10**8, 10**8, device="vk"))
    expected = factor(torch.empty(0, 1, 1))
    for result, small in zip(tree_leaves(results), tree_leaves(expected), strict=True):
        assert result.shape == (0, *[10**8] * (small.dim() - 1))
