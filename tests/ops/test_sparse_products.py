"""Products with a sparse factor: their gradients and their memory; and sparse systems of equations."""

import pytest
import torch
from support import assert_same, check, sample

pytestmark = [pytest.mark.filterwarnings("ignore:Sparse|torch.triangular_solve"), pytest.mark.once]


def mostly_zeros(*shape, dtype=torch.float64, seed=0):
    return sample(*shape, dtype=dtype, seed=seed) * (sample(*shape, seed=seed + 50) > 0.4)


def peak_of(function):
    torch.vk.reset_peak_memory_stats()
    before = torch.vk.memory_allocated()
    result = function()
    return torch.vk.max_memory_allocated() - before, result


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
@pytest.mark.parametrize("beta", [0, 0.5])
def test_two_derivatives_reach_learned_edge_weights(dtype, beta):
    matrix = mostly_zeros(5, 4, dtype=dtype)

    def penalty(device, layout):
        leaves = [layout(matrix), sample(4, 2, dtype=dtype), sample(5, 2, dtype=dtype)]
        edges, features, bias = leaves = [it.to(device, copy=True).requires_grad_() for it in leaves]
        if edges.is_sparse:
            product = torch.sparse.addmm(bias, edges, features, beta=beta, alpha=2)
        else:
            product = beta * bias + 2 * (edges * (matrix != 0)) @ features
        first, *others = torch.autograd.grad(product.abs().pow(3).sum(), leaves, create_graph=True)
        slopes = first.coalesce().values() if first.is_sparse else first[matrix != 0], *others
        curvatures = torch.autograd.grad(sum(it.abs().square().sum() for it in slopes), leaves)
        return slopes, [it.to_dense() for it in curvatures]

    assert_same(penalty("vk", torch.Tensor.to_sparse), penalty("cpu", torch.Tensor.to_dense))


@pytest.mark.parametrize("reduce", ["sum", "mean", "amax", "amin"])
def test_a_reduced_product_does_not_hold_its_terms(reduce):
    def both_passes(edges, features):
        product = torch.sparse.mm(edges.requires_grad_(), features.requires_grad_(), reduce)
        return product, torch.autograd.grad(product, (edges, features), product.detach().cos())

    edges, features = mostly_zeros(128, 128, dtype=torch.float32), sample(128, 256)
    edges[5] = 0
    edges = edges.to_sparse_csr()
    moved = edges.to("vk"), features.to("vk")
    peak, results = peak_of(lambda: both_passes(*moved))
    assert peak < edges._nnz() * features[0].nbytes / 2
    assert_same(results, both_passes(edges, features), rtol=1e-4, atol=1e-4)


def test_two_sparse_factors_hold_few_of_their_terms():
    dense = mostly_zeros(300, 300, dtype=torch.float32)
    dense[100:120] = 0
    matrix = dense.to_sparse().to("vk")
    terms = int(((dense != 0).sum(0) * (dense != 0).sum(1)).sum())
    peak, product = peak_of(lambda: matrix @ matrix)
    assert peak < 4 * terms
    assert_same(product.to_dense(), dense @ dense, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr])
def test_batches_of_compressed_matrices(layout):
    matrices = mostly_zeros(4, 6) * sample(3, 1, 1)
    right, left, bias = (sample(3, *it, dtype=torch.float64) for it in ((6, 5), (2, 4), (1, 5)))

    def products(batch, device):
        other = right.to(device, copy=True).requires_grad_()
        added = torch.baddbmm(bias.to(device), batch, other, beta=2, alpha=-1)
        plain = [torch.bmm(batch, other.detach()), torch.bmm(left.to(device), batch)]
        return added, plain, torch.autograd.grad(added.sin().sum(), other)

    block = (2, 2) if layout == torch.sparse_bsr else None
    batch = matrices.to("vk").to_sparse(layout=layout, blocksize=block)
    assert_same(products(batch, "vk"), products(matrices, "cpu"))


@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize(("size", "dtype"), [(6, torch.complex128), (600, torch.float32)])
def test_triangular_systems(upper, transpose, size, dtype):
    matrix = mostly_zeros(size, size, dtype=dtype) / size + torch.eye(size) * 2
    sides = sample(size, 3, dtype=dtype)
    layout = matrix.to_sparse_bsr(2) if transpose else matrix.to_sparse_csr()
    for unit in (False, True):
        solution = torch.triangular_solve(sides.to("vk"), layout.to("vk"), upper, transpose, unit).solution
        assert_same(solution, torch.triangular_solve(sides, matrix, upper, transpose, unit).solution)


def test_a_triangular_system_is_not_made_dense():
    size = 4096
    matrix = torch.sparse.spdiags(torch.ones(2, size), torch.tensor([0, -1]), (size, size)).to_sparse_csr()
    matrix, sides = matrix.to("vk"), torch.ones(size, 1, device="vk")
    peak, solution = peak_of(lambda: torch.triangular_solve(sides, matrix, upper=False).solution)
    assert peak < size * size / 4
    assert solution.flatten().tolist() == [1, 0] * (size // 2)


def test_general_systems():
    matrix, sides = mostly_zeros(9, 9) + 3 * torch.eye(9).roll(1, 0), sample(9, dtype=torch.float64)
    sparse = matrix.to("vk").to_sparse_csr()
    assert_same(torch.sparse.spsolve(sparse, sides.to("vk")), torch.linalg.solve(matrix, sides))
    with pytest.raises(torch.linalg.LinAlgError, match="singular"):
        torch.sparse.spsolve(sparse * 0, sides.to("vk"))


COMPRESSED_PAIRS = {
    "sum": lambda x: x + x,
    "product": lambda x: x * x,
    "matrix product": lambda x: x @ x,
    "addmm": lambda x: torch.addmm(x, x, x),
    "row sums": lambda x: x.sum(1, keepdim=True),
    "scaled": lambda x: (x * 2).sin(),
    "sampled": lambda x: torch.sparse.sampled_addmm(x, x.to_dense(), x.to_dense()),
}


@pytest.mark.parametrize("name", COMPRESSED_PAIRS)
@pytest.mark.parametrize("index", [torch.int32, torch.int64])
def test_compressed_results_keep_their_invariants_and_narrow_indices(name, index):
    parts = mostly_zeros(6, 6).to_sparse_csr()
    matrix = torch.sparse_csr_tensor(
        parts.crow_indices().to(index), parts.col_indices().to(index), parts.values(), parts.shape
    )
    expected = COMPRESSED_PAIRS[name](matrix)
    with torch.sparse.check_sparse_tensor_invariants():
        torch.full((4096,), 7, device="vk")  # so that new memory is not zero by chance
        result = COMPRESSED_PAIRS[name](matrix.to("vk"))
    assert_same(result.to_dense(), expected.to_dense())
    assert result.crow_indices().dtype == result.col_indices().dtype
    if name != "product":  # PyTorch takes that one through coordinates
        assert result.col_indices().dtype == index


def test_dense_dims_broadcast_and_empty_tensors_fit_any_density():
    def combine(table, column):
        nothing = torch.sparse_coo_tensor(size=table.shape, dtype=table.dtype, device=table.device)
        table, column = table.to_sparse(1), column.to_sparse(1)
        return table * column, column * table, table + nothing, nothing + table, table - nothing

    check(combine, mostly_zeros(5, 1) * sample(5, 3), mostly_zeros(5, 1, seed=1))


@pytest.mark.parametrize("value", [0.0, 3.0])
def test_a_sparse_scalar_multiplies_alike_from_both_sides(value):
    def multiply(matrix, scalar):
        twice = torch.sparse_coo_tensor(scalar.new_empty(0, 2, dtype=torch.long), scalar.repeat(2), ())
        products = [(it * scalar.to_sparse(), scalar.to_sparse() * it) for it in (matrix.to_sparse(), twice)]
        assert all(one._nnz() == other._nnz() for one, other in products)
        return [it.to_dense() for pair in products for it in pair]

    check(multiply, mostly_zeros(3, 4), torch.tensor(value, dtype=torch.float64))


def test_gradients_may_be_undefined_or_batched():
    edges = mostly_zeros(3, 2).to_sparse().to("vk").requires_grad_()
    features = sample(2, 2, dtype=torch.float64).to("vk").requires_grad_()
    assert torch.autograd.gradcheck(torch.sparse.mm, (edges, features), masked=True)
    seeds = sample(4, 3, 2, dtype=torch.float64)
    product = torch.sparse.mm(edges, features)
    (grads,) = torch.autograd.grad(product, features, seeds.to("vk"), is_grads_batched=True)
    assert_same(grads, mostly_zeros(3, 2).T @ seeds)
