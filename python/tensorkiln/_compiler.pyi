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
) -> None: ...
