kiln_layer(passes)
