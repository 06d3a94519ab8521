"""Trains a small NAT-style classifier on scikit-learn's 8 x 8 handwritten digits."""

import argparse

import nearattn
import torch
from sklearn.datasets import load_digits
from torch import nn
from tqdm import tqdm

DIM, BATCH = 32, 32


class Block(nn.Module):
    def __init__(self, dilation):
        super().__init__()
        self.attention = nn.Sequential(
            nn.LayerNorm(DIM), nearattn.NeighborhoodAttention2D(DIM, 2, 3, dilation=dilation)
        )
        self.mlp = nn.Sequential(
            nn.LayerNorm(DIM), nn.Linear(DIM, 2 * DIM), nn.GELU(), nn.Linear(2 * DIM, DIM)
        )

    def forward(self, x):
        x = x + self.attention(x)
        return x + self.mlp(x)


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokenizer = nn.Conv2d(1, DIM, 3, padding=1)
        self.blocks = nn.Sequential(Block(dilation=1), Block(dilation=2), nn.LayerNorm(DIM))
        self.head = nn.Linear(DIM, 10)

    def forward(self, images):
        tokens = self.tokenizer(images[:, None]).permute(0, 2, 3, 1)  # [batch, 8, 8, DIM]
        return self.head(self.blocks(tokens).mean((1, 2)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=15)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    if arguments.epochs < 1:
        parser.error("--epochs must be at least 1")

    torch.manual_seed(0)
    digits = load_digits()
    images = torch.tensor(digits.images / 8 - 1, dtype=torch.float32, device=arguments.device)
    labels = torch.tensor(digits.target, device=arguments.device)
    train, test = torch.randperm(len(labels)).tensor_split([len(labels) * 4 // 5])
    batches = [
        batch
        for _ in range(arguments.epochs)
        for batch in train[torch.randperm(len(train))].split(BATCH)
    ]

    model = Classifier().to(arguments.device)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=len(batches))
    for batch in (progress := tqdm(batches, unit="step")):
        loss = nn.functional.cross_entropy(model(images[batch]), labels[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        progress.set_postfix(loss=f"{loss.item():.3f}", refresh=False)

    with torch.no_grad():
        right = model.eval()(images[test]).argmax(-1) == labels[test]
    print(f"Accuracy on {len(test)} held-out digits: {right.float().mean():.1%}")


if __name__ == "__main__":
    main()
