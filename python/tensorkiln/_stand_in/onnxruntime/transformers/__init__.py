"""The one module of it that clients need in order to run a model, for where ONNX Runtime is not installed."""
