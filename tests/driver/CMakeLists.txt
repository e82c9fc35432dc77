target_compile_definitions(driver_test PRIVATE KILN_DIGITS_MODEL="${PROJECT_SOURCE_DIR}/scripts/digits/model.onnx")
