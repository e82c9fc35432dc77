from typing import Any

# kiln::CompileOptions.
class Options:
    targets: list[str]
    shapes: dict[str, list[list[int]]]
    inputs: list[str]
    outputs: list[str]
    states: dict[str, str]
    disabled_passes: list[str]
    strict_resize: bool
    no_templates: bool
    prefix: str
    schedules: bytes
    tuning_log: bytes
    require_offload: bool
    keep_on_cpu: list[str]
    offload_reports: list[bytes]
    preprocess: bytes
    plugins: list[bytes]
    def share_converters(self, other: Options, /) -> None: ...

# What _signature.Signature reads. It can be written as JSON.
def signature(model: bytes, is_path: bool, /) -> dict[str, Any]: ...

# 128 bits in hexadecimal. Of a file, for its first bytes, or None if those cannot be read.
def digest(data: bytes, /) -> str: ...
def digest_file(descriptor: int, size: int, /) -> str | None: ...

# As in entry/cache_settings.h.
def cache_settings() -> tuple[str, int, str]: ...
def target_identity(name: str, /) -> str: ...
def passes() -> list[str]: ...

# Gives the warnings, and the offload report as JSON if that is asked for and the target has one.
def compile(
    model: bytes, is_path: bool, output: bytes, options: Options, reports_offload: bool, /
) -> tuple[list[str], str]: ...
def library_suffix(targets: list[str]) -> str: ...
def is_torch_program(path: bytes) -> bool: ...
