"""gpytorch exact Gaussian process regression in float64: fit hyperparameters, then predict."""

import gpytorch
import torch
from support import flat

TOLERANCE = 1e-9


class Regression(gpytorch.models.ExactGP):
    def __init__(self, x, y):
        super().__init__(x, y, gpytorch.likelihoods.GaussianLikelihood())
        kernels = gpytorch.kernels
        self.mean = gpytorch.means.ConstantMean()
        self.kernel = kernels.ScaleKernel(kernels.RBFKernel(ard_num_dims=2)) + kernels.ScaleKernel(
            kernels.MaternKernel(nu=2.5)
        )

    def forward(self, x):
        return gpytorch.distributions.MultivariateNormal(self.mean(x), self.kernel(x))


def run(device: str) -> dict[str, torch.Tensor]:
    torch.manual_seed(0)
    x = torch.rand(60, 2, dtype=torch.float64)
    y = (6 * x[:, 0]).sin() * x[:, 1] + 0.05 * torch.randn(60, dtype=torch.float64)
    queries = torch.rand(20, 2, dtype=torch.float64).to(device)
    x, y = x.to(device), y.to(device)
    model = Regression(x, y).double()
    model.likelihood.noise = torch.tensor(0.01, dtype=torch.float64)
    model.to(device)

    evidence = gpytorch.mlls.ExactMarginalLogLikelihood(model.likelihood, model)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
    losses = []
    for _ in range(5):
        optimizer.zero_grad()
        loss = -evidence(model(x), y)
        loss.backward()
        optimizer.step()
        losses.append(loss)

    with torch.no_grad():
        posterior = model.eval().likelihood(model(queries))
        return {
            "losses": flat(losses),
            "mean": posterior.mean.cpu(),
            "variance": posterior.variance.cpu(),
            "covariance": posterior.covariance_matrix.cpu(),
            "hyperparameters": flat(model.parameters()),
        }
