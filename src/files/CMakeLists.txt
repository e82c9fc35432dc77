find_package(ICU REQUIRED COMPONENTS uc)
kiln_layer(files ICU::uc)
target_link_libraries(kiln_compiler PRIVATE ICU::uc)
