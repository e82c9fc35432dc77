kiln_layer(quantize kiln_onnx_schemas kiln_loader Halide::Halide)
target_link_libraries(kiln_compiler PRIVATE kiln_loader)
