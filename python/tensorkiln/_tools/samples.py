"""Writes the data that a program holds as the folder of files that the commands read, one item at a time."""

from __future__ import annotations

import itertools
import os
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterable, Mapping, Sized
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from .._error import Error


def as_array(value: Any, what: str) -> np.ndarray[Any, Any]:
    if hasattr(value, "detach"):  # PyTorch's tensors convert only from the CPU, and without their gradients.
        value = value.detach().cpu()
        if str(value.dtype) == "torch.bfloat16":  # NumPy has no such type.
            value = value.float()
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as fault:
        raise Error(f"{what} is not an array: {fault}") from None
    if array.dtype.kind not in "biufV":
        raise Error(f"{what} must be an array of numbers, but is a {type(value).__name__} that holds {array.dtype}")
    return array


def is_array(value: object) -> bool:
    return hasattr(value, "__array__")


def _is_picture(value: object) -> bool:
    return hasattr(value, "getbands")  # Pillow's, which need not be installed.


def _png(pixels: np.ndarray[Any, Any]) -> bytes:
    def chunk(kind: bytes, body: bytes) -> bytes:
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    height, width = pixels.shape[:2]
    header = struct.pack(">IIBBBBB", width, height, 8, 2 if pixels.ndim == 3 else 0, 0, 0, 0)
    rows = np.pad(pixels.reshape(height, -1), ((0, 0), (1, 0)))  # Each starts with its filter: none.
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows.tobytes(), 0)) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + chunks


@dataclass
class Samples:
    """Data as a path, with the labels that came with its items."""

    path: Path
    #: Whether this wrote it, with names in the order of the items.
    is_written: bool = False
    #: One for each item that is a pair. A batch has an array or a list of them.
    labels: list[Any] = field(default_factory=list)
    #: The user's own path, for each link to one.
    origins: dict[Path, Path] = field(default_factory=dict)
    #: For each file, its item, and its row there if the item is a batch of pictures.
    items: dict[Path, tuple[int, int | None]] = field(default_factory=dict)
    #: The length of the first axis, for each item that is an array or a dict of them.
    lengths: dict[int, int] = field(default_factory=dict)

    def check_classes(self) -> None:
        """Once the batches' classes are joined, two wrong counts could cancel."""
        for item, label in enumerate(self.labels):
            classes = as_array(label, "a label")
            count = len(classes) if classes.ndim == 1 or classes.shape[1:] == (1,) else 1
            if count > 1 and (length := self.lengths.get(item, count)) != count:
                raise Error(f"item {item} of the data has {length} samples, but {count} labels")

    def labels_of(self, file: Path, count: int) -> list[Any]:
        """One for each of the `count` samples that the file turned out to hold."""
        item, row = self.items[file]
        label = self.labels[item]
        if row is not None:
            return [label[row]]
        is_list = isinstance(label, list | tuple) or (is_array(label) and np.ndim(label) > 0)
        if is_list and len(label) == count:
            return list(label)
        if count > 1:
            raise Error(f"item {item} of the data has {count} samples, but not as many labels")
        return [label]


class _Writer:
    def __init__(self, folder: Path, has_pictures: bool) -> None:
        folder.mkdir()
        self.samples = Samples(folder, is_written=True)
        self._has_pictures = has_pictures
        self._item = -1

    def _next_path(self, extension: str, row: int | None = None) -> Path:
        path = self.samples.path / f"{len(self.samples.items):08}{extension}"
        self.samples.items[path] = self._item, row
        return path

    def _add_pictures(self, array: np.ndarray[Any, Any], what: str) -> None:
        is_colour = array.ndim in (3, 4) and array.shape[-1] == 3
        if array.dtype != np.uint8 or not (is_colour or array.ndim in (2, 3)) or array.size == 0:
            raise Error(
                f"{what} is {array.dtype}{list(array.shape)}, but `preprocess` takes pictures"
                "\n  help: give uint8 [height, width, 3] in RGB order, or leave `preprocess` out for ready inputs"
            )
        for row, pixels in enumerate(array) if array.ndim == 3 + is_colour else [(None, array)]:
            self._next_path(".png", row).write_bytes(_png(pixels))

    def add(self, item: Any, what: str) -> None:
        self._item += 1
        first = next(filter(is_array, item.values() if isinstance(item, Mapping) else [item]), None)
        if first is not None and len(getattr(first, "shape", "")) > 0:
            self.samples.lengths[self._item] = len(first)
        if isinstance(item, str | os.PathLike):
            if not os.path.isfile(item):
                raise Error(f"{what}, {os.fspath(item)!r}, is not a file")
            suffix = Path(item).suffix
            link = self._next_path(suffix if suffix.lower() in (".npy", ".npz") else ".png")  # Decoded by content.
            link.symlink_to(os.path.abspath(item))
            self.samples.origins[link] = Path(item)
        elif _is_picture(item):
            self._add_pictures(np.asarray(item.convert("RGB")), what)
        elif isinstance(item, Mapping):
            # What is not numbers, such as a text beside its tokens, is for no input.
            arrays = {name: value for name, value in item.items() if not isinstance(value, str)}
            _save_arrays(self._next_path(".npz"), ((k, as_array(v, f"{k!r} in {what}")) for k, v in arrays.items()))
        elif self._has_pictures:
            self._add_pictures(as_array(item, what), what)
        else:
            np.save(self._next_path(".npy"), as_array(item, what))


def _save_arrays(path: Path, arrays: Iterable[tuple[str, np.ndarray[Any, Any]]]) -> None:
    """As np.savez, which cannot take the name "file"."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)


def _is_inputs(value: object) -> bool:
    return is_array(value) or _is_picture(value) or isinstance(value, str | os.PathLike | Mapping)


def write_samples(
    data: Any, folder: Path, has_pictures: bool, show: Callable[[str, int, int], None], most_items: int | None = None
) -> Samples:
    """`data` is a path, an array, a dict of arrays, or an iterable of those or of pairs with their labels.

    With `has_pictures`, an array is a picture. An iterable of no known length is read only as far as `most_items`.
    """
    if isinstance(data, str | os.PathLike):
        return Samples(Path(data))
    writer = _Writer(folder, has_pictures)
    if _is_inputs(data):
        writer.add(data, "the data")
        return writer.samples
    if isinstance(data, bytes) or not (isinstance(data, Iterable) or hasattr(data, "__getitem__")):
        raise Error(f"data must be a path, an array, a dict of arrays or an iterable, but is a {type(data).__name__}")
    if isinstance(data, tuple) and len(data) == 2 and all(map(is_array, data)) and data[0].dtype != data[1].dtype:
        data = [data]  # One batch with its labels, since two samples would have one type.
    total = len(data) if isinstance(data, Sized) else 0
    count = 0
    for count, item in enumerate(itertools.islice(data, total or most_items), 1):
        what = f"item {count - 1} of the data"
        if isinstance(item, tuple | list) and item and _is_inputs(item[0]):
            if len(item) > 2:
                raise Error(
                    f"{what} has {len(item)} parts\n  help: give (inputs, label), with several inputs in a dict"
                )
            writer.samples.labels += item[1:]
            item = item[0]
        writer.add(item, what)
        show("reading the data", count, total)
    if count == 0:
        raise Error("the data has no items\n  help: an iterator can be read only once; make it anew, or give a list")
    if len(writer.samples.labels) not in (0, count):
        raise Error(f"only {len(writer.samples.labels)} of the data's {count} items have a label")
    return writer.samples


def write_labels(labels: Iterable[Any], folder: Path) -> Path:
    """Each part has the classes or the masks of one sample or of several. Gives a file with them all in order."""
    parts = [as_array(part, "a label") for part in labels]
    if not parts or any(part.dtype.kind not in "biu" for part in parts):
        raise Error(
            "labels must be integers: the number of each sample's class, or of each pixel's"
            "\n  help: convert them with astype, or score other labels with a `metric` of your own"
        )
    if all(part.ndim < 2 or part.shape[1:] == (1,) for part in parts):
        np.save(folder / "labels.npy", np.concatenate([part.ravel() for part in parts]).astype(np.int64))
        return folder / "labels.npy"
    _save_arrays(folder / "labels.npz", ((f"{index:08}", part) for index, part in enumerate(parts)))
    return folder / "labels.npz"
