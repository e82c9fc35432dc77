kiln_layer(files)
