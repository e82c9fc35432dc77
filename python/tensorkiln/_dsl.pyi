from typing import Any

# native/dsl_module.cc lists them, and each takes what its C++ function does.
def __getattr__(name: str) -> Any: ...
