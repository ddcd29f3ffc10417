"""Small PyTorch networks, and training them."""

import torch
from torch import nn


def cnn():
    """With its batch of inputs and targets."""
    torch.manual_seed(0)
    network = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
        *(nn.ConvTranspose2d(8, 4, 3, 2, 1, output_padding=1), nn.ReLU(), nn.AvgPool2d(2)),
        *(nn.AdaptiveAvgPool2d(3), nn.Flatten(), nn.Linear(36, 5)),
    )
    return network, torch.randn(8, 3, 8, 8), torch.randint(5, (8,))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.places = nn.Embedding(20, 16), nn.Embedding(6, 16)
        self.layer = nn.TransformerEncoderLayer(16, 2, 32, 0.0, "gelu", batch_first=True)
        self.head = nn.Linear(16, 20)

    def forward(self, ids):
        places = torch.arange(ids.shape[1], device=ids.device)
        hidden = places > places[:, None]
        x = self.layer(self.tokens(ids) + self.places(places), hidden)
        return self.head(x).transpose(1, 2)


def transformer():
    torch.manual_seed(0)
    return Transformer(), torch.randint(20, (4, 6)), torch.randint(20, (4, 6))


def train(network, inputs, targets, optimizer, steps):
    """Return the loss at each step."""
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(network(inputs), targets)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses
