"""Tracing and export of a model on the device record operators that run anywhere."""

import copy
import re

import pytest
import torch
import torch.nn.functional as F
from support import assert_same, sample, slow_but
from torch import nn
from torch.export.passes import move_to_device_pass
from torch.jit._trace import trace  # 2.16 has no public name for it

pytestmark = [pytest.mark.once, pytest.mark.filterwarnings("ignore")]


class Attention(nn.Module):
    def forward(self, x):
        return F.scaled_dot_product_attention(x, x, x, is_causal=True)


MODELS = {
    "lstm_cell": (lambda: nn.LSTMCell(4, 5), (2, 4)),
    "gru_cell": (lambda: nn.GRUCell(4, 5), (2, 4)),
    "unbatched_cell_without_bias": (lambda: nn.LSTMCell(4, 5, bias=False), (4,)),
    "rnn_cell": (lambda: nn.RNNCell(4, 5), (2, 4)),
    "lstm": (lambda: nn.LSTM(4, 5, bidirectional=True), (2, 2, 4)),
    "gru": (lambda: nn.GRU(4, 5), (2, 2, 4)),
    "attention": (Attention, (1, 2, 3, 8)),
    "encoder": (lambda: nn.Sequential(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)), (2, 3, 8)),
    "convolution": (
        lambda: nn.Sequential(nn.Conv2d(2, 2, 3), nn.BatchNorm2d(2), nn.MaxPool2d(2)),
        (1, 2, 6, 6),
    ),
    "norms": (
        lambda: nn.Sequential(nn.RMSNorm(4), nn.LayerNorm(4), nn.GroupNorm(1, 2), nn.Dropout()),
        (3, 2, 4),
    ),
}
QUICK = ("lstm_cell", "gru_cell")
EVERY_MODEL = pytest.mark.parametrize("name", slow_but(MODELS, *QUICK))


def model_and_answer(name):
    make, shape = MODELS[name]
    torch.manual_seed(0)
    model, x = make().eval(), sample(*shape)
    return copy.deepcopy(model).to("vk"), x, model(x)


@EVERY_MODEL
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_trace_runs_on_the_cpu(name, mode):
    model, x, expected = model_and_answer(name)
    with mode():
        traced = trace(model, x.to("vk"), check_trace=False)
        assert_same(traced(x.to("vk")), expected)
    assert "_thnn_fused" not in str(traced.inlined_graph)
    if 'prim::Constant[value="vk' not in str(traced.inlined_graph):  # a trace keeps its factories' device
        assert_same(traced.cpu()(x), expected)


@EVERY_MODEL
@pytest.mark.parametrize("decomposed", [False, True])
def test_an_exported_program_runs_on_the_cpu(name, decomposed):
    model, x, expected = model_and_answer(name)
    program = torch.export.export(model, (x.to("vk"),))
    if decomposed:
        program = program.run_decompositions()
        assert not [
            node for node in program.graph.nodes if re.search("fused|cell|overrideable", str(node.target))
        ]
    assert_same(move_to_device_pass(program, "cpu").module()(x), expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("dynamo", [True, False])
def test_onnx_runtime_gives_the_answer(name, dynamo, tmp_path):
    pytest.importorskip("onnxscript")
    runtime = pytest.importorskip("onnxruntime")
    if name == "norms" and not dynamo:
        pytest.skip("the tracing exporter has no rule for rms_norm on any device")
    model, x, expected = model_and_answer(name)
    torch.onnx.export(model, (x.to("vk"),), tmp_path / "model.onnx", input_names=["x"], dynamo=dynamo)
    results = runtime.InferenceSession(tmp_path / "model.onnx").run(None, {"x": x.numpy()})
    assert_same([torch.from_numpy(it) for it in results], expected)
