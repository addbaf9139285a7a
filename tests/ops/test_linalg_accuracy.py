"""Residuals in float64 stay within ten times the CPU's, also for ill-conditioned matrices."""

import math

import pytest
import torch
from support import sample
from torch import linalg


def conditioned(n, condition, symmetric):
    left, right = (linalg.qr(sample(n, n, dtype=torch.double, seed=seed)).Q for seed in (1, 2))
    values = torch.logspace(0, -math.log10(condition), n, dtype=torch.double)
    a = (left * values) @ (left if symmetric else right).T
    return (a + a.T) / 2 if symmetric else a


def drift(q):
    return (q.T @ q - torch.eye(len(q))).norm()


def solve(a, device):
    b = sample(len(a), 4, dtype=torch.double)
    x = linalg.solve(a.to(device), b.to(device)).cpu()
    return [(a @ x - b).norm() / x.norm()]


def cholesky(a, device):
    factor = linalg.cholesky(a.to(device)).cpu()
    return [(factor @ factor.T - a).norm()]


def qr(a, device):
    q, r = (t.cpu() for t in linalg.qr(a.to(device)))
    return [(q @ r - a).norm(), drift(q)]


def eigh(a, device):
    values, vectors = (t.cpu() for t in linalg.eigh(a.to(device)))
    return [(a @ vectors - vectors * values).norm(), drift(vectors)]


def svd(a, device):
    u, values, vh = (t.cpu() for t in linalg.svd(a.to(device)))
    return [((u * values) @ vh - a).norm(), drift(u), drift(vh)]


@pytest.mark.slow
@pytest.mark.parametrize("residuals", [solve, cholesky, qr, eigh, svd])
@pytest.mark.parametrize("condition", [10, 1e12])
@pytest.mark.parametrize("n", [128, 512])
def test_residuals(residuals, condition, n):
    """Run with -s to see the ratios."""
    a = conditioned(n, condition, symmetric=residuals in (cholesky, eigh))
    ratios = torch.stack(residuals(a, "vk")) / torch.stack(residuals(a, "cpu"))
    print(residuals.__name__, n, f"{condition:g}", ratios.numpy().round(2))
    assert (ratios <= 10).all()
