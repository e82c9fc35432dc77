target_link_libraries(runtime_test PRIVATE kiln_runtime)
target_sources(runtime_test PRIVATE ${PROJECT_SOURCE_DIR}/src/runtime/os/heap.cc)
