"""Sparse layouts: making and converting them, their arithmetic, products and gradients."""

import copy
import io

import pytest
import torch
from support import assert_same, check, sample

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")

LAYOUTS = {
    "coo": torch.Tensor.to_sparse,
    "csr": torch.Tensor.to_sparse_csr,
    "csc": torch.Tensor.to_sparse_csc,
    "bsr": lambda x: x.to_sparse_bsr((2, 3)),
    "bsc": lambda x: x.to_sparse_bsc((2, 3)),
}
each_layout = pytest.mark.parametrize("sparse", LAYOUTS.values(), ids=LAYOUTS)
coo_and_csr = pytest.mark.parametrize("sparse", [LAYOUTS["coo"], LAYOUTS["csr"]], ids=["coo", "csr"])
once = pytest.mark.once


def mostly_zeros(*shape, dtype=torch.float64, seed=0):
    return sample(*shape, dtype=dtype, seed=seed) * (sample(*shape, seed=seed + 50) > 0.4)


def with_repeats(*shape, dense=(), seed=0):
    indices = torch.stack([sample(40, dtype=torch.int64, seed=seed + 7 * n) % n for n in shape])
    return torch.sparse_coo_tensor(indices, sample(40, *dense, dtype=torch.float64), (*shape, *dense))


def test_repeats_are_merged():
    check(lambda x: (x.coalesce(), x.to_dense(), x.to_sparse_csr()), with_repeats(4, 5))
    check(lambda x: (x.coalesce(), x.to_dense()), with_repeats(3, 2, 4, dense=(3,)))


@each_layout
@pytest.mark.parametrize("fill", [1, 0], ids=["some", "none"])
def test_conversions(sparse, fill):
    def convert(x):
        made = sparse(x)
        in_blocks = made.layout in (torch.sparse_bsr, torch.sparse_bsc)
        others = [] if in_blocks else [other(made) for other in LAYOUTS.values()]
        return made, made.to_dense(), made.to_sparse().coalesce(), made.float(), made.t().to_dense(), others

    check(convert, mostly_zeros(6, 9) * fill)


@once
def test_batches_and_dense_dims():
    same_pattern = mostly_zeros(4, 6) * sample(2, 3, 1, 1)
    check(lambda x: (x.to_sparse_csr(), x.to_sparse_csc().to_dense(), x.to_sparse(2)), same_pattern)
    check(lambda x: x.to_sparse_csr(dense_dim=1).to_dense(), mostly_zeros(4, 6, 2))


@once
@each_layout
def test_moving_printing_saving_and_loading(sparse):
    on_cpu = sparse(mostly_zeros(4, 6))
    module = torch.nn.Module()
    module.register_buffer("edges", on_cpu)
    moved = module.to("vk").edges
    assert moved.is_vk and f"nnz={on_cpu._nnz()}" in str(moved) and "vk:0" in str(moved)
    file = io.BytesIO()
    torch.save(moved, file)
    for place in (None, "cpu", "vk"):
        file.seek(0)
        loaded = torch.load(file, map_location=place)
        assert loaded.is_vk == (place != "cpu")
        assert_same([loaded, loaded.clone()], [on_cpu, on_cpu], exact=True)


@once
def test_constructors():
    def make(x):
        options = {"device": x.device, "check_invariants": True}
        return (
            torch.sparse_coo_tensor([[0, 2]], [1.0, 2], **options),
            torch.sparse_csr_tensor([0, 1, 1], [2], [1.0], (2, 3), **options),
            torch.zeros(2, 2, layout=torch.sparse_coo, device=x.device),
            copy.deepcopy(x.to_sparse()),
            torch.sparse.spdiags(x, torch.tensor([0, -2, 1], device=x.device), (5, 4)).to_dense(),
        )

    check(make, mostly_zeros(3, 4))


ARITHMETIC = {
    "add": lambda a, b, d: a.add(b, alpha=2),
    "add to dense": lambda a, b, d: d + a,
    "multiply": lambda a, b, d: a * b,
    "multiply by dense": lambda a, b, d: a * d,
    "scale": lambda a, b, d: (a * 3).sin(),
    "sum": lambda a, b, d: a.sum(),
    "sum of rows": lambda a, b, d: a.sum(1, keepdim=True),
    "mask": lambda a, b, d: d.sparse_mask(a.detach()),
    "product": lambda a, b, d: a @ d.t(),
    "product with a vector": lambda a, b, d: a @ d[0],
    "dense on the left": lambda a, b, d: d.t() @ a,
    "addmm": lambda a, b, d: torch.sparse.addmm(d[:, :4], a, d.t(), beta=2, alpha=3),
    "both sparse": lambda a, b, d: a @ b.t(),
}


@coo_and_csr
@pytest.mark.parametrize("name", ARITHMETIC)
def test_arithmetic(sparse, name):
    matrices = mostly_zeros(4, 6), mostly_zeros(4, 6, seed=1), sample(4, 6, dtype=torch.float64, seed=2)
    check(lambda a, b, d: ARITHMETIC[name](sparse(a), sparse(b), d).to_dense(), *matrices)


GRADIENTS = {
    "mm": lambda a, b: torch.sparse.mm(a.to_sparse(), b.t()),
    "mm of CSR": lambda a, b: torch.sparse.mm(a.to_sparse_csr(), b.t()),
    "mm of both": lambda a, b: torch.sparse.mm(a.to_sparse(), b.t().to_sparse()),
    "add and multiply": lambda a, b: a.to_sparse() * b.to_sparse() + a.to_sparse(),
    "sum": lambda a, b: torch.sparse.sum(a.to_sparse(), 1),
    "sum of a dense dim": lambda a, b: torch.sparse.sum(a.to_sparse(1), 1),
    "softmax": lambda a, b: torch.sparse.softmax(a.to_sparse(), 1),
    "log_softmax": lambda a, b: torch.sparse.log_softmax(a.to_sparse(), 0),
    "softmax of a dense dim": lambda a, b: torch.sparse.softmax(a.to_sparse(1), 1),
    "sampled_addmm": lambda a, b: torch.sparse.sampled_addmm(a.to_sparse_csr(), b[:, :4].exp(), b, beta=2),
    "mask": lambda a, b: b.sparse_mask(a.detach().to_sparse()),
    "values": lambda a, b: torch.sparse_coo_tensor([[2, 0, 2, 1]], a, device=a.device).coalesce().values(),
    **{
        reduce: lambda a, b, reduce=reduce: torch.sparse.mm(a.to_sparse_csr(), b.t(), reduce)
        for reduce in ("sum", "mean", "amax", "amin")
    },
}


@pytest.mark.parametrize("name", GRADIENTS)
def test_gradients(name):
    check(
        lambda a, b: GRADIENTS[name](a, b).to_dense(),
        mostly_zeros(4, 6),
        mostly_zeros(4, 6, seed=1),
        grad=True,
    )


@each_layout
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int64, torch.complex64])
def test_products_in_other_dtypes(sparse, dtype):
    left, right = (mostly_zeros(*shape).mul(3).round().to(dtype) for shape in ((4, 6), (6, 5)))
    assert_same(sparse(left.to("vk")) @ right.to("vk"), left @ right)


@once
def test_operators_of_the_coordinate_layout():
    def operate(x, batch, dense, index):
        results = [x.index_select(0, index), x.t(), torch.cat([x, x], 1), x[1], x / 2, x.pow(2), x - x * 3]
        results += [torch.bmm(batch, dense), torch.hspmm(x, dense[0]), torch.smm(x, dense[0]), x.norm()]
        return [it.to_dense() for it in results]

    dense = sample(3, 5, 2, dtype=torch.float64)
    check(operate, with_repeats(4, 5), with_repeats(3, 4, 5), dense, torch.tensor([3, 0, 3]))


@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.Adagrad, torch.optim.SparseAdam])
@pytest.mark.parametrize("layer", [torch.nn.Embedding, torch.nn.EmbeddingBag])
def test_sparse_embeddings_train(optimizer, layer):
    def train(weight, tokens):
        table = layer.from_pretrained(weight, freeze=False, sparse=True)
        steps = optimizer(table.parameters(), lr=0.1)
        for part in tokens:
            steps.zero_grad()
            (table(part).square().sum() + table(part[:1]).sum()).backward()
            assert table.weight.grad.is_sparse
            steps.step()

    check(train, sample(20, 3, dtype=torch.float64), sample(3, 4, 5, dtype=torch.int64) % 20)


USES = {
    "to_dense": torch.Tensor.to_dense,
    "coalesce": lambda x: x.to_sparse().coalesce().values(),
    "product": lambda x: x @ torch.ones(3, 2, device="vk"),
}


@once
@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(
    "indices", [[[0, 3], [0, 0]], [[0, 1], [0, 3]], [[0, -1], [0, 0]], [[1, 0], [-1, 0]]]
)
def test_coordinates_out_of_range_raise(indices, use):
    with pytest.raises(IndexError):
        USES[use](
            torch.sparse_coo_tensor(indices, [1.0, 2], (3, 3), device="vk", check_invariants=False)
        ).cpu()


@once
@pytest.mark.parametrize(
    ("starts", "columns"), [([0, 1, 1, 2], [0, 3]), ([0, 2, 1, 2], [0, 1]), ([0, 1, 1, 5], [0, 1])]
)
@pytest.mark.parametrize("checks", [True, False])
def test_compressed_indices_out_of_range_raise(starts, columns, checks):
    with pytest.raises((IndexError, RuntimeError), match=r"indices|index|offsets"):
        matrix = torch.sparse_csr_tensor(
            starts, columns, [1.0, 2], (3, 3), device="vk", check_invariants=checks
        )
        USES["product"](matrix).cpu()


@once
def test_nothing_takes_the_dense_size():
    side = 10**6
    indices = sample(2, 50, dtype=torch.int64).abs() * 9973

    def operate(indices, values, dense):
        x = torch.sparse_coo_tensor(indices, values, (side, side)).coalesce()
        results = [x + x.t(), x * x, torch.sparse.mm(x, x.t()), torch.sparse.softmax(x, 1), x.to_sparse_csr()]
        return [it.to_sparse().coalesce().values().sum() for it in results], (x @ dense).sum()

    check(operate, indices, sample(50, dtype=torch.float64), sample(side, 1, dtype=torch.float64))


@pytest.mark.slow
def test_a_graph_convolution_on_a_million_nodes():
    nodes, edges, hubs = 10**6, 10**7, 3
    torch.manual_seed(0)
    indices = torch.randint(nodes, (2, edges))
    indices[0, : hubs * 10**5] = torch.arange(hubs).repeat(10**5)

    def step(indices, features, first, second):
        graph = torch.sparse_coo_tensor(indices, features.new_ones(edges), (nodes, nodes)).coalesce()
        degrees = graph @ features.new_ones(nodes, 1) + 1
        weights = first.requires_grad_(), second.requires_grad_()
        hidden = (torch.sparse.mm(graph, features @ first) / degrees).tanh()
        loss = (torch.sparse.mm(graph, hidden @ second) / degrees).square().mean()
        return loss, torch.autograd.grad(loss, weights)

    torch.vk.reset_peak_memory_stats()
    check(step, indices, sample(nodes, 8), sample(8, 8), sample(8, 4), rtol=1e-3, atol=1e-6)
    assert torch.vk.max_memory_allocated() < 150 * edges


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr], ids=str)
def test_the_gradient_of_a_sparse_factor_takes_no_dense_matrix(layout):
    nodes = 300_000
    edges = torch.tensor([[0, 7, 7, nodes - 1], [5, 2, nodes - 1, 0]])
    matrix = torch.sparse_coo_tensor(edges, sample(4), (nodes, nodes)).coalesce().to_sparse(layout=layout)
    matrix, features = matrix.to("vk").requires_grad_(), sample(nodes, 2).to("vk").requires_grad_()
    torch.sparse.mm(matrix, features).sum().backward()
    assert matrix.grad.layout == layout
    assert_same(matrix.grad.to_sparse_coo().coalesce().values(), features[edges[1]].sum(1))
    assert_same(features.grad[edges[1], 0], sample(4))


@pytest.mark.parametrize("blocks", [None, (2, 3)])
def test_a_batch_turns_from_rows_to_columns_and_back(blocks):
    rows, columns = (torch.sparse_bsr, torch.sparse_bsc) if blocks else (torch.sparse_csr, torch.sparse_csc)

    def turned(dense):
        across = dense.to_sparse(layout=rows, blocksize=blocks).to_sparse(layout=columns, blocksize=blocks)
        return across, across.to_sparse(layout=rows, blocksize=blocks), across.to_dense()

    check(turned, sample(2, 3, 4, 6).tril(), exact=True)


def test_a_scalar_keeps_the_repeated_entries_of_another():
    repeated = torch.sparse_coo_tensor(torch.empty(0, 2), [2.0, 3.0], (), check_invariants=True).to("vk")
    scalar = torch.tensor(2.0, device="vk").to_sparse()
    assert (repeated * scalar)._values().tolist() == (scalar * repeated)._values().tolist() == [4.0, 6.0]
    assert (repeated * torch.ones(2, device="vk")).coalesce().values().tolist() == [5.0, 5.0]


def test_a_layout_that_cannot_be_given_is_refused():
    with pytest.raises(RuntimeError, match="sparse layout"):
        torch.sparse.spdiags(torch.ones(1, 2, device="vk"), torch.tensor([0]), (2, 2), torch.strided)
