kiln_layer(driver Halide::Halide)
