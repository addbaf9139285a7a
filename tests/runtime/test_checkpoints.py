"""Saving, loading, copying and sharing tensors, and the layouts that cannot live on the device."""

import copy
import io
import pickle
import subprocess
import sys

import pytest
import safetensors.torch
import torch
from support import DTYPES, assert_same, sample


def state():
    return {str(dtype): sample(3, 5, dtype=dtype) for dtype in DTYPES}


def on_device(tensors):
    return {name: tensor.to("vk") for name, tensor in tensors.items()}


def saved(value, **options):
    file = io.BytesIO()
    torch.save(value, file, **options)
    file.seek(0)
    return file


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize(
    ("source", "location", "home"),
    [
        ("vk", None, "vk"),
        ("vk", "cpu", "cpu"),
        ("vk", {"vk:0": "cpu"}, "cpu"),
        ("vk", lambda storage, location: storage, "cpu"),
        ("cpu", "vk", "vk"),
        ("cpu", torch.device("vk", 0), "vk"),
        ("cpu", {"cpu": "vk:0"}, "vk"),
        ("cpu", lambda storage, location: storage.vk(), "vk"),
    ],
)
def test_save_and_load(source, location, home, zipped):
    tensors = {name: tensor.to(source) for name, tensor in state().items()}
    file = saved(tensors, _use_new_zipfile_serialization=zipped)
    loaded = torch.load(file, map_location=location, weights_only=zipped)
    assert {tensor.device.type for tensor in loaded.values()} == {home}
    assert_same(loaded, state(), exact=True)


def test_a_device_that_is_not_there_is_named():
    with pytest.raises(RuntimeError, match="map_location"):
        torch.load(saved(sample(3)), map_location="vk:15")


@pytest.mark.core
@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda it: torch.load(saved(it)), lambda it: pickle.loads(pickle.dumps(it))]
)
def test_duplicates_keep_values_strides_and_device(duplicate):
    base = sample(4, 6).to("vk")
    originals = [torch.nn.Parameter(base), base[1:, ::2], base[:0]]
    copies = duplicate(originals)
    assert_same(copies, originals, exact=True)
    assert [(it.device, it.stride(), it.requires_grad) for it in copies] == [
        (it.device, it.stride(), it.requires_grad) for it in originals
    ]
    copies[1].zero_()
    assert_same(base, sample(4, 6), exact=True)


def test_views_still_share_memory_after_loading(tmp_path):
    base = sample(4, 6).to("vk")
    torch.save([base, base[1]], tmp_path / "views.pt")
    whole, row = torch.load(tmp_path / "views.pt", mmap=True)
    row.zero_()
    assert whole.is_vk and not whole.cpu()[1].any()


@pytest.mark.slow
def test_a_checkpoint_opens_without_the_package(tmp_path):
    torch.save({"weight": torch.arange(3.0).to("vk")}, tmp_path / "model.pt")
    script = "import torch; print(torch.load('model.pt', map_location='cpu'))"
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert done.stdout.strip() == "{'weight': tensor([0., 1., 2.])}", done.stderr


def test_byteswap():
    host, moved = sample(5), sample(5).to("vk")
    for tensor in (host, moved):
        tensor.untyped_storage().byteswap(torch.float32)
    assert_same(moved.view(torch.int32), host.view(torch.int32))


def test_safetensors(tmp_path):
    tensors = {name: tensor for name, tensor in state().items() if not tensor.is_complex()}
    safetensors.torch.save_file(on_device(tensors), tmp_path / "model.safetensors")
    for device in ("cpu", 0):
        loaded = safetensors.torch.load_file(tmp_path / "model.safetensors", device=device)
        assert all(tensor.is_vk == (device == 0) for tensor in loaded.values())
        assert_same([loaded[name] for name in tensors], list(tensors.values()), exact=True)


def test_dlpack_shares_memory_within_the_device():
    base = sample(4, 6).to("vk")
    for shared in (torch.from_dlpack(base[1:, ::2]), torch.from_dlpack(torch.to_dlpack(base[1:, ::2]))):
        assert shared.device == base.device
        shared.add_(1)
    expected = sample(4, 6)
    expected[1:, ::2].add_(1).add_(1)
    assert_same([base, copy.deepcopy(shared)], [expected, expected[1:, ::2]], exact=True)
    assert_same(torch.from_dlpack(base, device="cpu"), expected, exact=True)


OTHER_LAYOUTS = {
    "nested": [
        lambda x: torch.nested.nested_tensor([x[0], x[1, :2]]),
        lambda x: torch.nested.as_nested_tensor(x),
        lambda x: torch.nested.nested_tensor([x[0].cpu(), x[1, :2].cpu()]).to("vk"),
    ],
    "quantized": [
        lambda x: torch.quantize_per_tensor(x, 0.1, 0, torch.qint8),
        lambda x: torch.quantize_per_tensor(x.cpu(), 0.1, 0, torch.qint8).to("vk"),
        lambda x: torch.empty(2, dtype=torch.qint8, device="vk"),
    ],
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("kind", "make"), [(kind, it) for kind, all in OTHER_LAYOUTS.items() for it in all])
def test_other_layouts_get_a_one_line_error(kind, make):
    with pytest.raises(NotImplementedError, match=f'{kind} tensors are not supported on "vk".*CPU') as raised:
        make(sample(4, 4).to("vk"))
    assert "\n" not in str(raised.value)
