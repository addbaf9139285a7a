import torch
from support import check, sample
from torchao.quantization import Int8WeightOnlyConfig, quantize_


def test_int8_weights():
    def run(x):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.ReLU(), torch.nn.Linear(32, 8)).to(
            x.device
        )
        quantize_(model, Int8WeightOnlyConfig())
        return model(x)

    check(run, sample(5, 64))
