kiln_layer(schedule Halide::Halide kiln_llvm xxhash)
