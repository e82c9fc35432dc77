"""The parts of the `kiln` command that need the onnx package or ONNX Runtime: check, diff and inspect --extract."""
