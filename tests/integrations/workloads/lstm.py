"""A sequence tagger: a bidirectional two-layer LSTM over packed sequences and a GRU on top."""

import torch
from support import flat
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

TOLERANCE = 1e-4

WORDS, TAGS = 50, 7


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(WORDS, 12, padding_idx=0)
        self.lstm = nn.LSTM(12, 16, num_layers=2, bidirectional=True, batch_first=True)
        self.gru = nn.GRU(32, 16, batch_first=True)
        self.head = nn.Linear(16, TAGS)

    def forward(self, words, lengths):
        packed = pack_padded_sequence(self.embedding(words), lengths, batch_first=True, enforce_sorted=False)
        features, (_, cell) = self.lstm(packed)
        features, _ = pad_packed_sequence(features, batch_first=True)
        return self.head(self.gru(features)[0]), cell


def run(device: str) -> dict[str, torch.Tensor]:
    torch.manual_seed(0)
    model = Tagger()
    initial = flat(model.parameters())
    lengths = torch.tensor([7, 10, 3, 9, 5])
    padding = torch.arange(10) >= lengths[:, None]
    words = torch.randint(1, WORDS, (5, 10)).masked_fill(padding, 0).to(device)
    tags = torch.randint(TAGS, (5, 10)).masked_fill(padding, -100).to(device)
    model.to(device)

    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2, eps=1e-5)
    losses = []
    for _ in range(3):
        logits, cell = model(words, lengths)
        loss = nn.functional.cross_entropy(logits.transpose(1, 2), tags)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.25)
        optimizer.step()
        losses.append(loss)

    weights = flat(model.parameters())
    return {
        "losses": flat(losses),
        "logits": logits.detach().cpu(),
        "cell": cell.detach().cpu(),
        "weights": weights,
        "update": weights - initial,
    }
