kiln_layer(codegen Halide::Halide kiln_llvm xxhash)
