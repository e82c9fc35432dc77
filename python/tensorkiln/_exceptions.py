"""ONNX Runtime's exception classes. Each is also a `tensorkiln.Error`."""

from ._error import Error


class Fail(Error):
    """A run failed or was terminated, or an option cannot be honoured."""


class InvalidArgument(Error, ValueError):
    """A name, type or shape is not the model's. ONNX Runtime raises ValueError for some of these."""


class NoSuchFile(Error):
    """There is nothing at the model's path."""


class InvalidProtobuf(Error):
    """The file is no ONNX model."""


class InvalidGraph(Error):
    """The model is faulty."""


class NotImplemented(Error):
    """The model or the call needs something that tensorkiln lacks."""
