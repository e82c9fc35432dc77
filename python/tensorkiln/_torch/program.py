"""Turns what torch.export gives into a Graph."""

from __future__ import annotations

import importlib
import logging
import os
import re
import sys
import warnings
from collections.abc import Iterator
from typing import Any

from .._error import Error
from .._graph import Graph


def convert(program: Any) -> Graph:
    """Takes an ExportedProgram, or the path of a .pt2 file."""
    try:
        from .signature import graph_of
    except ModuleNotFoundError as missing:
        if missing.name != "torch":
            raise
        raise Error(
            f"reading a .pt2 file needs PyTorch, which {sys.executable} lacks"
            "\n  help: pip install torch; for the kiln command, KILN_PYTHON may name another Python that has it"
        ) from None
    with warnings.catch_warnings():
        # PyTorch warns about its own internals while it loads and traces.
        warnings.simplefilter("ignore")
        return graph_of(_decomposed(_load(program) if isinstance(program, str | os.PathLike) else program))


def _first_line(fault: BaseException) -> str:
    return next(iter(str(fault).strip().splitlines()), type(fault).__name__)


def _decomposed(program: Any) -> Any:
    from .converters import decompositions

    try:
        return program.run_decompositions(decompositions())
    except Exception as fault:
        raise Error(
            f"PyTorch cannot lower the program to Core ATen: {_first_line(fault)}"
            "\n  help: see whether program.run_decompositions() works, and export with fewer dynamic axes if not"
        ) from fault


class _Causes(logging.Handler):
    """torch.export.load logs why it failed, and then raises an error that does not say."""

    def __init__(self) -> None:
        super().__init__()
        self.faults: list[BaseException] = []

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info and record.exc_info[1]:
            self.faults.append(record.exc_info[1])


def _chain(fault: BaseException | None) -> Iterator[BaseException]:
    while fault is not None:
        yield fault
        fault = fault.__cause__


def _load(path: str | os.PathLike[str]) -> Any:
    import torch

    logger, causes = logging.getLogger("torch.export"), _Causes()
    before = logger.handlers, logger.propagate
    logger.handlers, logger.propagate = [causes], False
    try:
        with open(path, "rb") as file:
            return torch.export.load(file)
    except Exception as fault:
        reason = _first_line(list(_chain([*causes.faults, fault][0]))[-1])
    finally:
        logger.handlers, logger.propagate = before

    # A class among the inputs or outputs, such as those of transformers, is registered when its module is imported.
    unregistered = re.search(r"Deserializing ([\w.]+)\.\w+ in pytree is not registered", reason)
    if unregistered and unregistered[1] not in sys.modules:
        try:
            importlib.import_module(unregistered[1])
        except ImportError:
            pass
        else:
            return _load(path)
    remedy = (
        "install the package that defines that class, or export a module that takes and gives plain tuples"
        if unregistered
        else "save it again with torch.export.save, by this release of PyTorch"
    )
    raise Error(f'PyTorch {torch.__version__} cannot load "{os.fspath(path)}": {reason}\n  help: {remedy}')
