class Error(Exception):
    """A fault in what the caller gave: a model, an option, an input or a path."""

    __module__ = "tensorkiln"
