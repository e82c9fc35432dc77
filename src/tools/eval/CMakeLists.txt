kiln_layer(eval nlohmann_json::nlohmann_json)
