"""Files that are costly to make, kept for any process of the same user."""

from __future__ import annotations

import json
import os
import re
import stat
import warnings
import weakref
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress

# An entry is its content, then a seal: the digest of its key and that content.
_SEAL_BYTES = 32
_ENTRY_NAME = re.compile(r"[0-9a-f]{32}(\.[0-9a-f]{16}\.partial)?")
_BLOCK_BYTES = 1 << 20


def digest_of_file(path: str | bytes) -> str | None:
    """None unless it is a regular file that can be read."""
    from . import _compiler

    with suppress(OSError, ValueError), ExitStack() as stack:
        if stat.S_ISREG(os.stat(path).st_mode):
            file = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            stack.callback(os.close, file)
            return _compiler.digest_file(file, os.fstat(file).st_size)
    return None


def blocks_of(file: int) -> Iterator[bytes]:
    for start in range(0, os.fstat(file).st_size, _BLOCK_BYTES):
        yield os.pread(file, _BLOCK_BYTES, start)


class Cache:
    """An entry that is damaged is a miss, and one that cannot be written is only made again next time."""

    def __init__(self, folder: int, most_bytes: int, build: str) -> None:
        self._folder, self._most_bytes, self._build = folder, most_bytes, build
        weakref.finalize(self, os.close, folder)

    @classmethod
    def open(cls) -> Cache | None:
        """None if caching is off, or if others could reach the entries: those are run as code, and hold weights."""
        from . import _compiler

        parent, most_bytes, build = _compiler.cache_settings()
        if not parent:
            return None
        path = os.path.join(parent, f"sessions-{os.geteuid()}")
        try:
            os.makedirs(path, 0o700, exist_ok=True)
            folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        except OSError:
            return None
        cache, status = cls(folder, most_bytes, build), os.fstat(folder)
        return cache if status.st_uid == os.geteuid() and not status.st_mode & 0o077 else None

    def key(self, *facts: object) -> str:
        """For what this build of the compiler makes from them."""
        from . import _compiler

        return _compiler.digest(json.dumps([self._build, *facts]).encode())

    def _seal(self, key: str, file: int, size: int) -> bytes:
        from . import _compiler

        return self.key(key, _compiler.digest_file(file, size)).encode()

    def find(self, key: str) -> int | None:
        """A descriptor for the caller to close. The seal follows the content."""
        with suppress(OSError), ExitStack() as stack:
            file = os.open(key, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=self._folder)
            stack.callback(os.close, file)
            size = os.fstat(file).st_size - _SEAL_BYTES
            if size >= 0 and os.pread(file, _SEAL_BYTES, size) == self._seal(key, file, size):
                with suppress(OSError):  # The disk may be read-only.
                    os.utime(file)
                stack.pop_all()
                return file
        return None

    def read(self, key: str) -> bytes | None:
        if (file := self.find(key)) is None:
            return None
        with open(file, "rb") as entry:
            return entry.read()[:-_SEAL_BYTES]

    def store(self, key: str, size: int, blocks: Iterable[bytes]) -> None:
        """Nobody sees the entry before it is whole."""
        partial = f"{key}.{os.urandom(8).hex()}.partial"
        fits = size + _SEAL_BYTES <= self._most_bytes
        if not fits and self._most_bytes:
            warnings.warn(
                f"a compiled model of {size / 1e6:.0f} MB is too large for the cache, so each session compiles it again"
                f"\n  help: raise KILN_CACHE_MB, which is {self._most_bytes // 10**6}",
                stacklevel=2,
            )
        with suppress(OSError):
            self._trim(self._most_bytes - size - _SEAL_BYTES if fits else self._most_bytes)
            if not fits:
                return
            file = os.open(partial, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=self._folder)
            try:
                with open(file, "wb") as entry:
                    entry.writelines(blocks)
                    entry.flush()
                    entry.write(self._seal(key, file, size))
                os.replace(partial, key, src_dir_fd=self._folder, dst_dir_fd=self._folder)
            except BaseException:
                os.unlink(partial, dir_fd=self._folder)
                raise

    def _trim(self, most_bytes: int) -> None:
        """Removes the entries that were used longest ago, and with them what a killed process left half written."""
        entries = []
        for name in filter(_ENTRY_NAME.fullmatch, os.listdir(self._folder)):
            with suppress(FileNotFoundError):
                status = os.lstat(name, dir_fd=self._folder)
                entries.append((status.st_mtime_ns, status.st_size, name))
        total = sum(size for _, size, _ in entries)
        for _, size, name in sorted(entries):
            if total <= most_bytes:
                break
            with suppress(OSError):
                os.unlink(name, dir_fd=self._folder)
            total -= size
