"""Trains the demo's digit classifier, and writes it with a few images that it has not seen.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (1998), from
the UCI Machine Learning Repository: 1,797 images of 8x8 pixels. Needs torch, onnx and scikit-learn.
"""

from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

HERE = Path(__file__).resolve().parent
EPOCHS = 25
BATCH = 64
SAMPLES = 8
BRIGHTEST = 16


def make_network() -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.BatchNorm2d(16),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, padding=1),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(32 * 4 * 4, 10),
    )


def train(network: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> None:
    optimizer = torch.optim.Adam(network.parameters(), lr=2e-3)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(images[batch]), labels[batch]).backward()
            optimizer.step()
    network.eval()


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    digits = load_digits()
    images = (digits.images[:, None] / BRIGHTEST).astype(np.float32)
    parts = train_test_split(images, digits.target, test_size=0.2, random_state=0)
    train_images, test_images, train_labels, test_labels = map(torch.from_numpy, parts)

    network = make_network()
    train(network, train_images, train_labels)
    right = int((network(test_images).argmax(1) == test_labels).sum())
    print(f"{right} of {len(test_labels)} held-out images are classified correctly")

    torch.onnx.export(
        nn.Sequential(network, nn.Softmax(1)).eval(),
        (test_images[:1],),
        HERE / "model.onnx",
        input_names=["image"],
        output_names=["probabilities"],
        dynamic_axes={"image": {0: "batch"}, "probabilities": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )
    np.save(HERE / "images.npy", test_images[:SAMPLES].numpy())
    np.save(HERE / "labels.npy", test_labels[:SAMPLES].numpy())


if __name__ == "__main__":
    main()
