"""A metric of the user's own, applied to each sample of an evaluation."""

from __future__ import annotations

import copy
import numbers
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np

from .. import _commands
from .._error import Error
from .._plugins import run_script
from .samples import Samples, as_array, is_array

Outputs: TypeAlias = dict[str, np.ndarray[Any, Any]]


@runtime_checkable
class Accumulator(Protocol):
    """For a metric that is no mean over the samples, such as F1."""

    def update(self, outputs: Outputs, label: Any, /) -> object: ...
    def compute(self) -> float | Mapping[str, float]: ...


Metric: TypeAlias = Callable[[Outputs, Any], float | Mapping[str, float] | None] | Accumulator


def _named(result: Any, name: str) -> dict[str, float]:
    named = result if isinstance(result, Mapping) else {name: result}
    for value in named.values():
        if not isinstance(value, numbers.Real) and not (is_array(value) and as_array(value, name).size == 1):
            raise Error(f"the metric {name!r} must give a number or a dict of numbers, but gave {value!r}")
    return {str(key): float(as_array(value, name).item()) for key, value in named.items()}


class _Mean:
    def __init__(self, function: Callable[[Outputs, Any], Any], name: str) -> None:
        self._function, self._name = function, name
        self._values: defaultdict[str, list[float]] = defaultdict(list)

    def update(self, outputs: Outputs, label: Any) -> None:
        if (result := self._function(outputs, label)) is not None:
            for key, value in _named(result, self._name).items():
                self._values[key].append(value)

    def compute(self) -> dict[str, float]:
        return {key: float(np.mean(values)) for key, values in self._values.items()}


def _accumulators(metric: Metric | Mapping[str, Metric]) -> dict[str, Accumulator]:
    if not isinstance(metric, Mapping):
        name = getattr(metric, "__name__", "")
        metric = {name if name.isidentifier() else "metric": metric}
    made: dict[str, Accumulator] = {}
    for name, each in metric.items():
        if isinstance(each, Accumulator):
            made[name] = copy.deepcopy(each)
        elif callable(each):
            made[name] = _Mean(each, name)
        else:
            raise Error(f"a metric must be a function of (outputs, label), or have update and compute, but is {each!r}")
    return made


class Scorer:
    """Keeps each sample's label in step with the outputs. A file's samples come one after another."""

    def __init__(
        self, metric: Metric | Mapping[str, Metric], models: int, samples: Samples, labels: Sequence[Any] | None
    ) -> None:
        self._accumulators = [_accumulators(metric) for _ in range(models)]
        self._samples, self._labels = samples, labels
        self._seen = 0
        # An item's label is a batch of them only if the item holds several samples, which shows only after its last.
        self._held: list[list[Outputs]] = []
        self._file: Path | None = None

    def observe(self, file: Path, label: int | None, models: list[list[_commands.Output]]) -> None:
        outputs = [{name: _array(*rest) for name, *rest in each} for each in models]
        if self._samples.labels:
            if file != self._file:
                self._score_item()
            self._file = file
            self._held.append(outputs)
        elif self._labels is None:
            self._score(outputs, self._samples.origins.get(file, file) if label is None else label)
        elif self._seen < len(self._labels):
            self._score(outputs, self._labels[self._seen])
        else:
            raise Error(f"there are {len(self._labels)} labels, but more samples\n  help: give one for each sample")
        self._seen += 1

    def _score(self, outputs: list[Outputs], label: Any) -> None:
        for accumulators, each in zip(self._accumulators, outputs, strict=True):
            for accumulator in accumulators.values():
                accumulator.update(each, label)

    def _score_item(self) -> None:
        if self._file is None:
            return
        for outputs, label in zip(self._held, self._samples.labels_of(self._file, len(self._held)), strict=True):
            self._score(outputs, label)
        self._held = []

    def finish(self) -> list[tuple[str, list[float | None]]]:
        """Each figure's name, and its value for each model."""
        self._score_item()
        if self._labels is not None and self._seen < len(self._labels):
            raise Error(f"there are {len(self._labels)} labels, but {self._seen} samples\n  help: give one for each")
        figures = [
            {key: value for name, each in accumulators.items() for key, value in _named(each.compute(), name).items()}
            for accumulators in self._accumulators
        ]
        names = dict.fromkeys(name for own in figures for name in own)
        return [(name, [own.get(name) for own in figures]) for name in names]


def read_metric(flag: str, models: int) -> Scorer:
    """The value of --metric is FILE.py:NAME."""
    file, _, name = flag.rpartition(":")
    if not file or not name.isidentifier():
        raise Error(f'--metric "{flag}" is not a file and a name in it\n  help: write --metric my_metrics.py:accuracy')
    found = getattr(run_script(Path(file), "metric"), name, None)
    if found is None:
        raise Error(f'"{file}" defines no {name}\n  help: write `def {name}(outputs, label):` there')
    found = found() if isinstance(found, type) else found
    return Scorer(found if isinstance(found, Mapping) else {name: found}, models, Samples(Path()), None)


def _array(shape: Any, elements: Any, is_integer: Any) -> np.ndarray[Any, Any]:
    return np.frombuffer(elements, np.float32).reshape(shape).astype(np.int64 if is_integer else np.float32)
