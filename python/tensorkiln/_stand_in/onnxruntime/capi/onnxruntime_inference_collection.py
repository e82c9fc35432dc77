from tensorkiln._io_binding import IOBinding, OrtValue
from tensorkiln._session import InferenceSession

__all__ = ["IOBinding", "InferenceSession", "OrtValue", "Session"]

Session = InferenceSession
