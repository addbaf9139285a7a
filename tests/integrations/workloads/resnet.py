"""A small residual image classifier: batch norm, pooling, SGD with momentum, evaluation."""

import torch
import torch.nn.functional as F
from support import flat
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

TOLERANCE = 1e-4


def conv_norm(inputs, outputs, kernel, **options):
    conv = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False, **options)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


class Block(nn.Module):
    def __init__(self, inputs, outputs, stride, groups):
        super().__init__()
        self.first = conv_norm(inputs, outputs, 3, stride=stride)
        self.second = conv_norm(outputs, outputs, 3, groups=groups)
        self.shortcut = nn.Identity()
        if stride > 1:
            self.shortcut = nn.Sequential(nn.AvgPool2d(stride), conv_norm(inputs, outputs, 1))

    def forward(self, x):
        y = self.second(F.relu(self.first(x), inplace=True))
        y += self.shortcut(x)
        return F.relu(y)


def run(device: str) -> dict[str, torch.Tensor]:
    torch.manual_seed(0)
    model = nn.Sequential(
        conv_norm(3, 8, 5, stride=2),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(3, stride=2, padding=1),
        Block(8, 8, stride=1, groups=1),
        Block(8, 16, stride=2, groups=4),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(16, 10),
    )
    initial = flat(model.parameters())
    images = torch.randint(256, (24, 24, 24, 3), dtype=torch.uint8)
    labels = torch.randint(10, (24,))
    model.to(device)

    def prepare(batch):
        return batch.to(device, non_blocking=True).permute(0, 3, 1, 2).float().div(255).sub(0.5)

    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9, weight_decay=5e-4)
    losses = []
    for batch, label in DataLoader(TensorDataset(images, labels), batch_size=8):
        loss = F.cross_entropy(model(prepare(batch)), label.to(device), label_smoothing=0.1)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss)

    with torch.no_grad():
        logits = model.eval()(prepare(images))
        hits = (logits.topk(3).indices == labels.to(device)[:, None]).sum()
    weights = flat(model.parameters())
    return {
        "losses": flat(losses),
        "logits": logits.cpu(),
        "top3_hits": hits.cpu(),
        "running_statistics": flat(b for b in model.buffers() if b.is_floating_point()),
        "weights": weights,
        "update": weights - initial,
    }
