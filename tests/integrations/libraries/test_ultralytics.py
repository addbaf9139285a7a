import os

import numpy as np
import pytest
import torch
from support import assert_same
from tiny import DEVICE


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.setattr(
        os,
        "environ",
        os.environ | {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": str(tmp_path)},
    )
    from ultralytics import YOLO

    def make():
        torch.manual_seed(0)
        return YOLO("yolo11n.yaml")

    return make


def test_it_predicts_on_the_device(model):
    image = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    found, expected = (
        model().predict(image, device=it, imgsz=32, conf=0, verbose=False)[0].boxes.conf
        for it in (DEVICE, "cpu")
    )
    assert found.is_vk
    assert_same(found, expected)
