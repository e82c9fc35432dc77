kiln_layer(driver nlohmann_json::nlohmann_json)
