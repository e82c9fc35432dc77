"""A session's model: its signature and its libraries, from the cache where the same bytes have been seen before."""

from __future__ import annotations

import json
import os
import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import PurePath
from typing import Any

from ._cache import Cache, blocks_of, digest_of_file
from ._compile import compile, source_of
from ._error import Error
from ._exceptions import InvalidProtobuf, NoSuchFile
from ._model import Model, StrPath
from ._signature import Signature

# Part of each key. Raise it when the entries that this module writes change.
_FORMAT = 1


def _file_state(path: str) -> tuple[int, ...] | None:
    """Differs once a path leads to other contents."""
    if not os.path.exists(path):
        return None
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns


class SessionSource:
    def __init__(self, model: Any) -> None:
        from . import _compiler  # This loads Halide and LLVM.

        stack = ExitStack()
        weakref.finalize(self, stack.close)
        source, is_path = source_of(model, stack)
        #: One of the two is None.
        self.path = os.path.join(os.getcwd(), os.fsdecode(source)) if is_path else None
        self.data = None if is_path else source
        self._state = self.path and _file_state(self.path)
        self._cache = Cache.open()
        self._digest = self._current_digest() if self._cache else None

        key = self._cache and self._digest and self._cache.key(_FORMAT, "signature", self._digest)
        if not (key and self._cache and (described := self._cache.read(key))):
            try:
                described = json.dumps(_compiler.signature(source, is_path)).encode()
            except Error as fault:
                raise (NoSuchFile if is_path and not self._state else InvalidProtobuf)(str(fault)) from None
            if key and self._cache and self._current_digest() == self._digest:
                self._cache.store(key, len(described), [described])
        self.signature = Signature(json.loads(described))

    def _current_digest(self) -> str | None:
        from . import _compiler

        return digest_of_file(self.path) if self.path else _compiler.digest(self.data or b"")

    def _data_digests(self) -> list[str | None] | None:
        """For each place where the reader may look for external data. None if it would refuse one of them."""
        names = sorted({*self.signature.data_files})
        if not names:
            return []
        if not self.path or any(os.path.isabs(name) or ".." in PurePath(name).parts or "\0" in name for name in names):
            return None
        folders = os.path.dirname(self.path), os.path.dirname(os.path.realpath(self.path))
        places = [os.path.realpath(os.path.join(folder, name)) for folder in folders for name in names]
        digests = {place: digest_of_file(place) for place in {*places}}
        return [digests[place] for place in places]

    def model(self, target: str, inputs: list[str] | None, plugins: Sequence[StrPath]) -> Model:
        from . import _compiler

        if self.path and _file_state(self.path) != self._state:
            raise Error(
                f"{self.path} has changed or gone since the session was made, and must now be compiled again"
                "\n  help: make a new session, or give it the model's bytes"
            )
        # A plugin is code, whose results may depend on anything.
        cache = self._cache if self._digest and not plugins else None
        data = self._data_digests() if cache else None
        if cache is None or data is None:
            return self._compile(target, inputs, plugins)
        key = cache.key(_FORMAT, "library", self._digest, data, _compiler.target_identity(target), inputs)
        if (file := cache.find(key)) is not None:
            return Model._of_open_file(file)
        model = self._compile(target, inputs, plugins)
        if model._file is not None and (self._current_digest(), self._data_digests()) == (self._digest, data):
            cache.store(key, os.fstat(model._file).st_size, blocks_of(model._file))
        return model

    def _compile(self, target: str, inputs: list[str] | None, plugins: Sequence[StrPath]) -> Model:
        return compile(self.path or self.data or b"", target=target, inputs=inputs, plugins=plugins)
