kiln_layer(autoschedule Halide::Halide)
