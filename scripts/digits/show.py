"""Draws the demo's images beside what the model made of them. The argument is the .npy file of its probabilities."""

import sys
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
SHADES = " .:+#"


def print_row(title: str, cells: list[str]) -> None:
    print(f"{title:11}" + "".join(f"{cell:^9}" for cell in cells).rstrip())


def main() -> int:
    images, labels = np.load(HERE / "images.npy"), np.load(HERE / "labels.npy")
    probabilities = np.load(sys.argv[1])
    shades = np.rint(images[:, 0] * (len(SHADES) - 1)).astype(int)
    for rows in shades.transpose(1, 0, 2):
        print_row("", ["".join(SHADES[shade] for shade in row) for row in rows])
    predicted = probabilities.argmax(1)
    print_row("predicted", [str(digit) for digit in predicted])
    print_row("confidence", [f"{chance:.1%}" for chance in probabilities.max(1)])
    print_row("label", [str(digit) for digit in labels])
    return 0 if (predicted == labels).all() else 1


if __name__ == "__main__":
    sys.exit(main())
