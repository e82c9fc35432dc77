kiln_layer(target kiln_llvm kiln_runtime)
