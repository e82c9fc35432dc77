"""The PyTorch frontend: Core ATen to a Graph. Only its submodules import PyTorch."""
