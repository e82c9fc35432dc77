kiln_layer(fold Halide::Halide)
