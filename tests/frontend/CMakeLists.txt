# For ONNX's messages, and the parser of its text format.
target_link_libraries(frontend_test PRIVATE kiln_onnx_schemas)
