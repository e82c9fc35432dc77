"""`replace_onnxruntime` puts this folder on the path. Its metadata is an egg's, as no dist-info gets into a wheel."""
