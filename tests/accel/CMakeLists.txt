target_link_libraries(accel_test PRIVATE kiln_runtime)
target_compile_definitions(accel_test PRIVATE KILN_DIGITS_MODEL="${PROJECT_SOURCE_DIR}/scripts/digits/model.onnx")
