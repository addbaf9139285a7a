"""What is timed. Each case builds its data on a device from a fixed seed, and returns the work."""

import importlib.util
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import linalg

from torch_vk.bench.llama import Llama, LlamaShape

C51_EXAMPLE = Path(__file__).parents[2] / "examples" / "c51_cartpole.py"  # only a checkout has it

Work = Callable[[], torch.Tensor]


@dataclass(frozen=True)
class Sizes:
    elements: int
    matrix: int
    batch: int
    tokens: int
    image: int
    llama: LlamaShape
    full_models: bool

    @property
    def small_matrices(self) -> int:
        return 50_000 if self.full_models else 5000


LLAMA_1B = LlamaShape(layers=16, width=2048, hidden=8192, key_heads=8, vocabulary=128_256, context=512)
SMALL_LLAMA = LlamaShape(layers=2, width=256, hidden=1024, key_heads=2, vocabulary=2000, context=64)
SIZES = {
    "gpu": Sizes(2**26, matrix=4096, batch=8, tokens=2048, image=56, llama=LLAMA_1B, full_models=True),
    "software": Sizes(2**22, matrix=512, batch=2, tokens=128, image=14, llama=SMALL_LLAMA, full_models=False),
}
HEADS, HEAD, CHANNELS = 12, 64, 128


@dataclass(frozen=True)
class Demand:
    """The least that some work asks of the resource that bounds it."""

    resource: str  # "bandwidth" in bytes, or a dtype's name in arithmetic operations
    amount: Callable[[Sizes], float]


def streams(bytes_an_element: float) -> Demand:
    return Demand("bandwidth", lambda sizes: bytes_an_element * sizes.elements)


def cubed(dtype: str) -> Demand:
    return Demand(dtype, lambda sizes: 2 * sizes.matrix**3)


@dataclass(frozen=True)
class Case:
    name: str
    prepare: Callable[[str, Sizes], Work]
    target: float | None  # vk's time over CUDA's on an H100 or H200
    float64: str = ""  # "native" or "emulated", for a row that needs vk's doubles to be so
    calls: int = 1  # operators in one run of the work
    tolerance: float = 1e-4
    host_only: bool = False  # stop the clock when the work is queued
    memory_target: float | None = None
    demand: Demand | None = None
    unit: str = ""  # what one run makes, for a row that also shows how many a second
    needs: tuple[str | Path, ...] = ()  # modules and files that an installed package may lack

    def lacks(self) -> list[str]:
        absent = (it for it in self.needs if isinstance(it, Path) and not it.exists())
        missing = (it for it in self.needs if isinstance(it, str) and not importlib.util.find_spec(it))
        return [*missing, *(f"a checkout's {path.parent.name}/" for path in absent)]


def noise(*shape: int, dtype: torch.dtype = torch.float32, seed: int = 0) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed)).to(dtype)


def on_rows(
    function: Callable[..., torch.Tensor], operands: int = 1, dtype: torch.dtype = torch.float32
) -> Callable:
    def prepare(device: str, sizes: Sizes) -> Work:
        rows = (noise(sizes.elements // 4096, 4096, dtype=dtype, seed=seed) for seed in range(operands))
        return partial(function, *(each.to(device) for each in rows))

    return prepare


def transposing_copy(device: str, sizes: Sizes) -> Work:
    side = round(sizes.elements**0.5)
    return noise(side, side).to(device).t().contiguous


def upload(dtype: torch.dtype, device: str, sizes: Sizes) -> Work:
    return partial(noise(sizes.elements, dtype=torch.float64).to, device, dtype, copy=True)


def matmul(dtype: torch.dtype, device: str, sizes: Sizes) -> Work:
    left, right = (noise(sizes.matrix, sizes.matrix, dtype=dtype, seed=seed).to(device) for seed in (0, 1))
    return lambda: left @ right


def matrix_vector(device: str, sizes: Sizes) -> Work:
    weights = noise(sizes.elements // 4096, 4096, dtype=torch.float16).to(device)
    return partial(F.linear, noise(1, 4096, dtype=torch.float16, seed=1).to(device), weights)


def int8_decoding(device: str, sizes: Sizes) -> Work:
    columns = sizes.elements // 4096
    codes = (20 * noise(columns, 4096)).to(device, torch.int8)
    x, scales = (noise(*shape, dtype=torch.bfloat16).to(device) for shape in [(1, 4096), (columns,)])
    return partial(torch._weight_int8pack_mm, x, codes, scales)


def int4_decoding(device: str, sizes: Sizes) -> Work:
    columns, group = sizes.elements // 4096, 128
    codes = torch.randint(16, (columns, 4096), dtype=torch.int32, generator=torch.Generator().manual_seed(0))
    x, scales = (
        noise(*shape, dtype=torch.bfloat16).to(device) for shape in [(1, 4096), (4096 // group, columns, 2)]
    )
    if device == "cpu":
        packed = torch._convert_weight_to_int4pack_for_cpu(codes, 8)
        return partial(torch._weight_int4pack_mm_for_cpu, x, packed, group, scales)
    packed = torch._convert_weight_to_int4pack(
        (codes[:, ::2] << 4 | codes[:, 1::2]).to(device, torch.uint8), 8
    )
    return partial(torch._weight_int4pack_mm, x, packed, group, scales)


def sparse_product(device: str, sizes: Sizes) -> Work:
    """A graph's adjacency, with 16 edges a node, times 32 features."""
    nodes = sizes.elements // 128
    edges = torch.randint(nodes, (2, 16 * nodes), generator=torch.Generator().manual_seed(0))
    matrix = torch.sparse_coo_tensor(edges, noise(16 * nodes), (nodes, nodes), check_invariants=True)
    return partial(torch.mm, matrix.coalesce().to_sparse_csr().to(device), noise(nodes, 32).to(device))


def convolution(dtype: torch.dtype, device: str, sizes: Sizes) -> Work:
    images = noise(4 * sizes.batch, CHANNELS, sizes.image, sizes.image, dtype=dtype)
    weights = noise(CHANNELS, CHANNELS, 3, 3, dtype=dtype, seed=1)
    return partial(F.conv2d, images.to(device), weights.to(device), padding=1)


def convolution_demand(dtype: str) -> Demand:
    return Demand(dtype, lambda sizes: 2 * 4 * sizes.batch * (sizes.image * 3 * CHANNELS) ** 2)


def attention(device: str, sizes: Sizes) -> Work:
    shape = (sizes.batch, HEADS, sizes.tokens, HEAD)
    query, key, value = (noise(*shape, dtype=torch.float16, seed=seed).to(device) for seed in range(3))
    return partial(F.scaled_dot_product_attention, query, key, value, is_causal=True)


# Two products, of which the causal half counts.
ATTENTION_DEMAND = Demand("float16", lambda sizes: 2 * sizes.batch * HEADS * sizes.tokens**2 * HEAD)


def llama_token(device: str, sizes: Sizes) -> Work:
    return Llama(sizes.llama, device).next_logits


LLAMA_DEMAND = Demand("bandwidth", lambda sizes: sizes.llama.bytes_read())


def replayed(prepare: Callable[[str, Sizes], Work]) -> Callable:
    """The CPU has no graphs, so it runs the work as it is."""

    def prepare_replayed(device: str, sizes: Sizes) -> Work:
        work, module = prepare(device, sizes), torch.get_device_module(torch.device(device).type)
        if not hasattr(module, "graph"):
            return work
        work()
        graph = module.CUDAGraph() if device == "cuda" else module.Graph()
        with module.graph(graph):
            result = work()
        return lambda: (graph.replay(), result)[1]

    return prepare_replayed


def on_vk_compiled(function: Callable, device: str) -> Callable:
    """The peer stays eager: that is what compiled code should beat, and it needs no other compiler."""
    return torch.compile(function) if torch.device(device).type == "vk" else function


def compiled(prepare: Callable[[str, Sizes], Work]) -> Callable:
    return lambda device, sizes: on_vk_compiled(prepare(device, sizes), device)


def ten_operators(x: torch.Tensor) -> torch.Tensor:
    return (((x * 2 + 1).relu() * x - x.square()).abs() / 3 + x).neg()


def on_matrices(function: Callable[[torch.Tensor], torch.Tensor], side: int | None = None) -> Callable:
    """One positive definite matrix of doubles, or many small ones of floats."""

    def prepare(device: str, sizes: Sizes) -> Work:
        n = side or sizes.matrix
        x = noise(*([sizes.small_matrices] if side else []), n, n, dtype=SINGLE if side else DOUBLE)
        return partial(function, (x @ x.mT / n + torch.eye(n)).to(device))

    return prepare


def solve_for_one_side(a: torch.Tensor) -> torch.Tensor:
    return linalg.solve(a, a[0].sign())


def on_a_line(function: Callable[[torch.Tensor], torch.Tensor]) -> Callable:
    return lambda device, sizes: partial(function, noise(sizes.elements // 8).to(device))


def top_logits(device: str, sizes: Sizes) -> Work:
    logits = noise(4, sizes.llama.vocabulary).to(device)
    return lambda: logits.topk(40).values


def lstm_step(device: str, sizes: Sizes) -> Work:
    torch.manual_seed(0)
    model, x = torch.nn.LSTM(256, 256, num_layers=2).to(device), noise(100, 4 * sizes.batch, 256).to(device)
    return lambda: torch.autograd.grad(model(x)[0].sum(), list(model.parameters()))[0]


def tiny_chain(device: str, sizes: Sizes) -> Work:
    step = noise(4).to(device)

    def work() -> torch.Tensor:
        total = step
        for _ in range(1000):
            total = total + step
        return total

    return work


def tiny_read(device: str, sizes: Sizes) -> Work:
    x = noise(1).to(device)
    return lambda: torch.tensor([(x + x).item() for _ in range(100)])


def c51_step(device: str, sizes: Sizes) -> Work:
    sys.path.append(str(C51_EXAMPLE.parent))
    from c51_cartpole import BATCH, Agent

    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    before, after = rng.normal(size=(2, BATCH, 4))
    return partial(Agent(device).learn, [before, rng.integers(2, size=BATCH), *rng.random((2, BATCH)), after])


def training_step(model: torch.nn.Module, device: str, compiles: bool, **batch: torch.Tensor) -> Work:
    optimizer = torch.optim.AdamW(model.to(device).parameters(), lr=1e-5)
    moved = {name: tensor.to(device) for name, tensor in batch.items()}
    call = on_vk_compiled(model, device) if compiles else model

    def work() -> torch.Tensor:
        optimizer.zero_grad()
        loss = call(**moved).loss
        loss.backward()
        optimizer.step()
        return loss.detach()

    return work


def gpt2_step(device: str, sizes: Sizes, compiles: bool = False) -> Work:
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    shrunk = {} if sizes.full_models else {"n_layer": 2, "n_embd": 192, "vocab_size": 2000, "n_positions": 64}
    config = GPT2Config(
        resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0, bos_token_id=0, eos_token_id=0, **shrunk
    )
    tokens = torch.randint(config.vocab_size, (sizes.batch, config.n_positions))
    return training_step(GPT2LMHeadModel(config), device, compiles, input_ids=tokens, labels=tokens)


def resnet_step(device: str, sizes: Sizes, compiles: bool = False) -> Work:
    from transformers import ResNetConfig, ResNetForImageClassification

    torch.manual_seed(0)
    shrunk = {} if sizes.full_models else {"depths": [1, 1], "hidden_sizes": [256, 512]}
    side = 224 if sizes.full_models else 64
    model = ResNetForImageClassification(ResNetConfig(num_labels=1000, **shrunk))
    images, labels = noise(4 * sizes.batch, 3, side, side), torch.randint(1000, (4 * sizes.batch,))
    return training_step(model, device, compiles, pixel_values=images, labels=labels)


HALF, SINGLE, DOUBLE = torch.float16, torch.float32, torch.float64


def model(name: str, prepare: Callable[[str, Sizes], Work], target: float) -> Case:
    return Case(name, prepare, target, tolerance=1e-3, memory_target=1.2, needs=("transformers",))


def double(how: str, name: str, prepare: Callable, target: float, demand: Demand | None) -> Case:
    return Case(f"{how} float64 {name}", prepare, target, float64=how, tolerance=1e-12, demand=demand)


half = partial(Case, tolerance=1e-2)
token = partial(Case, tolerance=0.1, demand=LLAMA_DEMAND, unit="tokens")

CASES = [
    Case("copy", on_rows(torch.clone), 1.1, demand=streams(8)),
    Case("cast to float16", on_rows(torch.Tensor.half), 1.1, demand=streams(6)),
    Case("add", on_rows(torch.add, 2), 1.1, demand=streams(12)),
    Case("fill", on_rows(partial(torch.full_like, fill_value=2)), 1.1, demand=streams(4)),
    Case("sum", on_rows(torch.sum), 1.1, demand=streams(4)),
    Case("transposing copy", transposing_copy, 0.7, demand=streams(8)),
    Case("softmax", on_rows(partial(F.softmax, dim=1)), 1.2, demand=streams(8)),
    Case("layer norm", on_rows(partial(F.layer_norm, normalized_shape=[4096])), 1.2, demand=streams(8)),
    Case("upload float64", partial(upload, DOUBLE), 0.8),
    Case("upload float64 as float32", partial(upload, SINGLE), 0.8),
    Case("download float64", on_rows(lambda x: x.to("cpu", copy=True), dtype=DOUBLE), 0.8),
    Case("tiny add, queuing alone", tiny_chain, None, calls=1000, host_only=True),
    Case("tiny add, in a chain", tiny_chain, 0.7, calls=1000),
    Case("tiny add, then item()", tiny_read, 2, calls=100),
    Case("C51 step", c51_step, 0.8, needs=(C51_EXAMPLE, "gymnasium", "tqdm")),
    Case("matmul float32", partial(matmul, SINGLE), 1.4, demand=cubed("float32")),
    half("matmul float16", partial(matmul, HALF), 2.2, demand=cubed("float16")),
    half("matrix-vector float16", matrix_vector, None, demand=streams(2)),
    half("matrix-vector, int8 weights", int8_decoding, None, demand=streams(1)),
    half("matrix-vector, int4 weights", int4_decoding, None, demand=streams(0.5)),
    Case("sparse product", sparse_product, None),
    Case("convolution float32", partial(convolution, SINGLE), None, demand=convolution_demand("float32")),
    half("convolution float16", partial(convolution, HALF), None, demand=convolution_demand("float16")),
    half("attention float16", attention, 2.5, demand=ATTENTION_DEMAND),
    token("Llama token bfloat16", llama_token, 1.0),
    Case("many inverses of 8 x 8", on_matrices(linalg.inv, 8), 1),
    Case("many eigh of 3 x 3", on_matrices(lambda a: linalg.eigh(a).eigenvalues, 3), 1),
    Case(
        "FFT of real rows", on_rows(lambda x: torch.view_as_real(torch.fft.rfft(x))), 1.3, demand=streams(8)
    ),
    Case("cumsum", on_a_line(lambda x: x.cumsum(0)), 1.3),
    Case("sort", on_a_line(lambda x: x.sort().values), 2),
    Case("topk of logits", top_logits, 1.3),
    Case("LSTM step", lstm_step, 2),
    model("GPT-2 step", gpt2_step, 2),
    model("ResNet step", resnet_step, 2.5),
    Case("ten operators", on_rows(ten_operators), 1.1),
    Case("ten operators, compiled", compiled(on_rows(ten_operators)), 0.2, demand=streams(8)),
    token("Llama token, compiled", compiled(llama_token), 0.8),
    token("Llama token, replayed", replayed(llama_token), 1.0),
    Case("tiny add, replayed", replayed(tiny_chain), 2, calls=1000),
    model("GPT-2 step, compiled", partial(gpt2_step, compiles=True), 1.7),
    model("ResNet step, compiled", partial(resnet_step, compiles=True), 2.5),
    double("native", "exp", on_rows(torch.exp, dtype=DOUBLE), 1.3, streams(16)),
    double("native", "matmul", partial(matmul, DOUBLE), 3, cubed("float64")),
    double("native", "Cholesky", on_matrices(linalg.cholesky), 2, None),
    double("native", "solve", on_matrices(solve_for_one_side), 2, None),
    double("native", "QR", on_matrices(lambda a: linalg.qr(a).Q), 2, None),
    double("native", "eigh", on_matrices(lambda a: linalg.eigh(a).eigenvalues), 2, None),
    double("native", "SVD", on_matrices(lambda a: linalg.svd(a).S), 1, None),
    double("emulated", "add", on_rows(torch.add, 2, DOUBLE), 1.3, streams(24)),
    double("emulated", "sum", on_rows(torch.sum, dtype=DOUBLE), 2, streams(8)),
    double("emulated", "exp", on_rows(torch.exp, dtype=DOUBLE), 3, streams(16)),
    double("emulated", "matmul", partial(matmul, DOUBLE), 6, None),
]
