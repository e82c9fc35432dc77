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

class DeclaredValue:
    name: str
    # As in TensorProto.
    element_type: str
    shape: list[int | str | None] | None

# `defaulted` are the inputs that have an initializer, and `inputs` the others.
class Signature:
    inputs: list[DeclaredValue]
    defaulted: list[DeclaredValue]
    outputs: list[DeclaredValue]

def signature(model: bytes, is_path: bool, /) -> Signature: ...
def passes() -> list[str]: ...

# Gives the warnings, and the offload report as JSON if that is asked for and the target has one.
def compile(
    model: bytes, is_path: bool, output: bytes, options: Options, reports_offload: bool, /
) -> tuple[list[str], str]: ...
