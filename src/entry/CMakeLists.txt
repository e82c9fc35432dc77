kiln_layer(entry)
