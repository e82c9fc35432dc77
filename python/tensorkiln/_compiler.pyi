from typing import TypeAlias

# The name, the element type as in TensorProto, and the shape if there is one.
DeclaredValue: TypeAlias = tuple[str, str, list[int | str | None] | None]

# The inputs that need a value, those that have an initializer, and the outputs.
def signature(
    model: bytes, is_path: bool, /
) -> tuple[list[DeclaredValue], list[DeclaredValue], list[DeclaredValue]]: ...
def compile(
    model: bytes,
    is_path: bool,
    output: bytes,
    targets: list[str],
    shapes: dict[str, list[list[int]]],
    inputs: list[str],
    outputs: list[str],
    disabled_passes: list[str],
    strict_resize: bool,
    prefix: str,
    tuning_log: bytes,
    preprocess: bytes,
    plugins: list[str],
    converters: object,
    require_offload: bool,
    keep_on_cpu: list[str],
    offload_reports: list[bytes],
    schedules: bytes,
) -> None: ...
