find_package(ICU REQUIRED COMPONENTS uc)
kiln_layer(support ICU::uc)
target_link_libraries(kiln_compiler PRIVATE ICU::uc)
