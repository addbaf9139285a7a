"""eig and the LDL family, judged by residuals beside the CPU's."""

import pytest
import torch
from support import assert_same, check, sample
from torch import linalg

DTYPES = [
    torch.float64,
    *(pytest.param(it, marks=pytest.mark.slow) for it in (torch.float32, torch.complex64, torch.complex128)),
]


def widened(*tensors):
    return (it.cpu().to(torch.complex128) for it in tensors)


def graded(a):
    scales = torch.logspace(-6, 6, a.size(-1), dtype=a.dtype)
    return a * scales / scales[:, None]


def defective(a):
    """One Jordan block, in a random basis."""
    basis, identity = linalg.qr(a).Q, torch.eye(a.size(-1), dtype=a.dtype)
    return basis @ (2 * identity + identity.roll(1, 1).triu()) @ basis.mH


KINDS = {
    "random": lambda a: a,
    "badly scaled": graded,
    "defective": defective,
    "nilpotent": lambda a: a.triu(1),
    "cyclic": lambda a: torch.eye(a.size(-1), dtype=a.dtype).roll(1, 0).expand_as(a),
    "rank one": lambda a: a[..., :1] @ a[..., :1, :],
    "tiny": lambda a: a * torch.finfo(a.dtype).tiny ** 0.75,
    "huge": lambda a: a * torch.finfo(a.dtype).max ** 0.75,
}


def eig_residual(a, device):
    a, values, vectors = widened(a, *linalg.eig(a.to(device)))
    assert_same(linalg.vector_norm(vectors, dim=-2), torch.ones_like(values.real), rtol=1e-5, atol=0)
    scale = a.abs().amax((-2, -1), keepdim=True).clamp_min(1e-300)
    return (a / scale @ vectors - vectors * (values.unsqueeze(-2) / scale)).norm()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n", [2, 3, 7, pytest.param(32, marks=pytest.mark.slow)])
def test_eig_residuals(n, kind, dtype):
    a = KINDS[kind](sample(12, n, n, dtype=dtype))
    # Where the CPU happens to be exact, one rounding of each element is allowed.
    rounding = torch.finfo(dtype).eps * (len(a) * n) ** 0.5 / 4
    assert eig_residual(a, "vk") <= 4 * max(eig_residual(a, "cpu"), rounding)


def test_a_real_matrix_has_real_eigenvalues_and_exact_pairs():
    a = sample(20, 6, 6, dtype=torch.float64)
    ours, theirs = linalg.eigvals(a.to("vk")).cpu(), linalg.eigvals(a)
    assert torch.equal((ours.imag == 0).sum(1), (theirs.imag == 0).sum(1))
    assert torch.equal(ours[ours.imag > 0].conj(), ours[ours.imag < 0])
    assert_same(ours.real.sort().values, theirs.real.sort().values)


@pytest.mark.once
def test_eig_refuses_what_is_not_finite():
    with pytest.raises(RuntimeError, match="infs or NaNs"):
        linalg.eig(torch.full((2, 2), torch.nan, device="vk"))


@pytest.mark.once
def test_a_large_matrix_is_a_counted_fallback(configure):
    configure(FALLBACK="silent")
    before = sum(torch.vk.cpu_fallbacks().values())
    check(lambda a: (linalg.eig(a).eigenvalues, linalg.eigvals(a)), sample(33, 33, dtype=torch.float64))
    assert sum(torch.vk.cpu_fallbacks().values()) == before + 2


def indefinite(n, dtype, hermitian, diagonal=1):
    a = sample(6, n, n, dtype=dtype)
    a.diagonal(0, -2, -1).mul_(diagonal)
    return a + (a.mH if hermitian else a.mT)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("hermitian", [False, True])
@pytest.mark.parametrize("shape", ["plain", "no diagonal", "badly scaled"])
@pytest.mark.parametrize("n", [2, 9, pytest.param(70, marks=pytest.mark.slow)])
def test_ldl_residuals(n, shape, hermitian, dtype):
    a, b = indefinite(n, dtype, hermitian, shape != "no diagonal"), sample(6, n, 8, dtype=dtype)
    scales = torch.logspace(0, 5 * (shape == "badly scaled"), n, dtype=dtype)
    a = a * (scales * scales[:, None])

    def residual(device):
        factors = linalg.ldl_factor(a.to(device), hermitian=hermitian)
        matrix, given, x = widened(a, b, linalg.ldl_solve(*factors, b.to(device), hermitian=hermitian))
        return ((matrix @ x - given) / (matrix.abs() @ x.abs() + given.abs())).norm()

    assert residual("vk") <= 4 * residual("cpu")


def test_ldl_factors_pivots_and_info_are_the_cpus():
    a = indefinite(9, torch.float64, False)
    a[2, 4], a[2, :, 4] = 0, 0
    check(linalg.ldl_factor_ex, a)
    with pytest.raises(RuntimeError):
        linalg.ldl_factor(a.to("vk"))


def test_eigenvalues_go_to_an_output_of_any_complex_dtype():
    matrix = torch.tensor([[2.0, 1], [0, 2]], device="vk")
    values, vectors = (matrix.new_empty(0, dtype=torch.complex128) for _ in range(2))
    assert torch.linalg.eigvals(matrix, out=values).tolist() == [2, 2]
    assert torch.linalg.eig(matrix, out=(values, vectors)).eigenvectors.dtype == torch.complex128
    with pytest.raises(RuntimeError, match="safely castable"):
        torch.linalg.eigvals(matrix, out=matrix.new_empty(0))
