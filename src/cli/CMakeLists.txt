find_package(CLI11 REQUIRED)

# All but `main`, for the tests and benchmarks to use too.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
add_library(kiln_cli STATIC ${sources})
target_link_libraries(kiln_cli PUBLIC kiln_compiler kiln_loader nlohmann_json::nlohmann_json PRIVATE kiln_runtime)
kiln_precompiled_headers(kiln_cli compiler)

add_executable(kiln main.cc)
target_compile_definitions(kiln PRIVATE KILN_VERSION="${PROJECT_VERSION}")
target_link_libraries(kiln PRIVATE kiln_cli CLI11::CLI11)
kiln_unoptimized(kiln)
