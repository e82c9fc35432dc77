kiln_layer(onnx)
