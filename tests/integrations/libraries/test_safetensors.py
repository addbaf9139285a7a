import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, load_model, save_file, save_model
from support import FLOATS, INTEGERS, assert_same, sample
from tiny import DEVICE, assert_same_weights, network


@pytest.mark.parametrize("device", [DEVICE, f"{DEVICE}:0", 0])
def test_every_dtype_loads_onto_the_device(device, tmp_path):
    saved = {str(dtype): sample(3, 4, dtype=dtype) for dtype in (torch.bool, *INTEGERS, *FLOATS)}
    save_file({name: tensor.to(DEVICE) for name, tensor in saved.items()}, tmp_path / "file")
    loaded = load_file(tmp_path / "file", device=device)
    for name, tensor in saved.items():
        assert loaded[name].is_vk
        assert_same(loaded[name], tensor, exact=True)


def test_slices_load_onto_the_device_and_the_default_is_the_cpu(tmp_path):
    save_file({"x": (x := sample(3, 4))}, tmp_path / "file")
    with safe_open(tmp_path / "file", "pt", DEVICE) as file:
        assert isinstance(file, safe_open)
        part = file.get_slice("x")[1:, :2]
    assert part.is_vk and load_file(tmp_path / "file")["x"].is_cpu
    assert_same(part, x[1:, :2], exact=True)


def test_a_model_with_tied_weights(tmp_path):
    saved, loaded = network().to(DEVICE), network().to(DEVICE)
    for model in (saved, loaded):
        model[2].weight = model[0].weight
    saved[0].weight.data.add_(1)
    save_model(saved, tmp_path / "file")
    load_model(loaded, tmp_path / "file", device=DEVICE)
    assert_same_weights(loaded, saved)
