import pytest
import tiny
import torch
from optimum import quanto
from support import assert_same, sample
from tiny import DEVICE


@pytest.mark.parametrize("kind", ["qint4", "qint8", "qfloat8"])
def test_weights_are_not_widened(kind):
    torch.manual_seed(0)
    model, x = torch.nn.Sequential(torch.nn.Linear(512, 512)), sample(3, 512)
    quanto.quantize(model, weights=getattr(quanto, kind))
    quanto.freeze(model)
    expected = x @ model[0].weight.dequantize().t() + model[0].bias
    model, x = model.to(DEVICE), x.to(DEVICE)
    assert_same(model(x), expected)
    assert tiny.extra_memory(model, x) < 512 * 512 / 4
