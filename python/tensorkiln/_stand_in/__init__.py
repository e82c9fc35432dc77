"""`replace_onnxruntime` puts this folder on the path."""
