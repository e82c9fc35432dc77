kiln_layer(dsl)
