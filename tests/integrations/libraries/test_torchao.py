import tiny
import torch
from support import check, sample
from torchao.quantization import Int4WeightOnlyConfig, Int8WeightOnlyConfig, quantize_


def test_int8_weights():
    def run(x):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.ReLU(), torch.nn.Linear(32, 8)).to(
            x.device
        )
        quantize_(model, Int8WeightOnlyConfig())
        return model(x)

    check(run, sample(5, 64))


@torch.no_grad()
def test_weights_are_not_widened():
    int4 = Int4WeightOnlyConfig(group_size=64, int4_packing_format="tile_packed_to_4d")
    for config, error in ((Int8WeightOnlyConfig(), 0.02), (int4, 0.15)):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(1024, 256)).to(tiny.DEVICE, torch.bfloat16)
        x = sample(2, 1024).to(tiny.DEVICE, torch.bfloat16)
        expected = model(x).float()
        quantize_(model, config)
        assert (model(x).float() - expected).norm() < error * expected.norm()
        assert tiny.extra_memory(model, x) < 1024 * 256 / 4
