# The example plugins, for the C++ and the Python tests, one that must be refused, and one that counts.
function(kiln_test_plugin name source)
  add_library(${name} MODULE ${source})
  set_target_properties(${name} PROPERTIES PREFIX "")
  target_link_libraries(${name} PRIVATE kiln_compiler)
  kiln_unoptimized(${name})
  add_dependencies(dsl_test ${name})
endfunction()

kiln_test_plugin(my_ops ${PROJECT_SOURCE_DIR}/examples/plugin/my_ops.cc)
kiln_test_plugin(scratchpad ${PROJECT_SOURCE_DIR}/examples/scratchpad/scratchpad.cc)
kiln_test_plugin(counting_plugin counting_plugin.cc)
kiln_test_plugin(old_plugin old_plugin.cc)
target_compile_definitions(dsl_test PRIVATE KILN_DIGITS_MODEL="${PROJECT_SOURCE_DIR}/scripts/digits/model.onnx"
                                            KILN_OLD_PLUGIN="$<TARGET_FILE:old_plugin>")
