kiln_layer(topi Halide::Halide)
