# A plugin that makes the compiler wrong on purpose, for tests/python/test_check.py.
add_library(planted_faults MODULE planted_faults.cc)
set_target_properties(planted_faults PROPERTIES PREFIX "")
target_link_libraries(planted_faults PRIVATE kiln_compiler Halide::Halide)
kiln_precompiled_headers(planted_faults test)
kiln_unoptimized(planted_faults)
