"""Residuals stay within twice the CPU's, on hard matrices too."""

import numpy as np
import pytest
import torch
from support import sample
from torch import linalg

N = 512
SPECTRA = {
    "plain": torch.logspace(0, -1, N, dtype=torch.double),
    "ill-conditioned": torch.logspace(0, -12, N, dtype=torch.double),
    "clustered": 1 + torch.arange(N).div(N // 4, rounding_mode="floor") + 1e-13 * torch.arange(N).double(),
    "rank-deficient": torch.linspace(1, -1, N, dtype=torch.double).clamp_min(0),
}


def with_spectrum(values, dtype, hermitian):
    left, right = (linalg.qr(sample(N, N, dtype=dtype, seed=seed)).Q for seed in (1, 2))
    a = (left * values) @ (left if hermitian else right).mH
    return (a + a.mH) / 2 if hermitian else a


def drift(q):
    return (q.mH @ q - torch.eye(len(q))).norm()


def solve(a, device):
    b = sample(N, 4, dtype=a.dtype)
    x = linalg.solve(a.to(device), b.to(device)).cpu()
    return [(a @ x - b).norm() / x.norm()]


def cholesky(a, device):
    """In extended precision: the CPU's own product would repeat, and so hide, its factor's rounding."""
    factor = linalg.cholesky(a.to(device)).cpu().numpy().astype(np.clongdouble)
    return [torch.from_numpy((factor @ factor.conj().T - a.numpy()).astype(complex)).norm()]


def qr(a, device):
    q, r = (t.cpu() for t in linalg.qr(a.to(device)))
    return [(q @ r - a).norm(), drift(q)]


def eigh(a, device):
    values, vectors = (t.cpu() for t in linalg.eigh(a.to(device)))
    return [(a @ vectors - vectors * values).norm(), drift(vectors)]


def svd(a, device):
    u, values, vh = (t.cpu() for t in linalg.svd(a.to(device)))
    return [((u * values) @ vh - a).norm(), drift(u), drift(vh)]


CASES = [
    (residuals, spectrum)
    for residuals in (solve, cholesky, qr, eigh, svd)
    for spectrum in SPECTRA
    if (residuals, spectrum) != (cholesky, "rank-deficient")
]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128], ids=["real", "complex"])
@pytest.mark.parametrize(("residuals", "spectrum"), CASES)
def test_residuals(residuals, spectrum, dtype):
    """Run with -s to see the ratios."""
    a = with_spectrum(SPECTRA[spectrum], dtype, hermitian=residuals in (cholesky, eigh))
    ratios = torch.stack(residuals(a, "vk")) / torch.stack(residuals(a, "cpu"))
    print(f"\n{residuals.__name__}, {spectrum}, {dtype}: {ratios.max():.2f}")
    assert (ratios <= 2).all()
