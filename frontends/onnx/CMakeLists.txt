include(${PROJECT_SOURCE_DIR}/cmake/onnx_schemas.cmake)
kiln_layer(onnx kiln_onnx_schemas)
target_link_libraries(kiln_compiler PRIVATE kiln_onnx_schemas)
