find_package(CLI11 REQUIRED)

# What the subcommands share, for the tests and benchmarks to use too.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX "/(main|command|check|extract|python|torch_program)\\.cc$")
add_library(kiln_cli STATIC ${sources})
target_link_libraries(kiln_cli PUBLIC kiln_compiler kiln_remote nlohmann_json::nlohmann_json PRIVATE kiln_runtime)
kiln_precompiled_headers(kiln_cli compiler)

# The subcommands register themselves, so the program and the Python module each take all of these objects.
file(GLOB commands CONFIGURE_DEPENDS commands/*.cc)
add_library(kiln_commands OBJECT command.cc check.cc extract.cc python.cc torch_program.cc ${commands})
set_source_files_properties(command.cc python.cc PROPERTIES COMPILE_DEFINITIONS KILN_VERSION="${PROJECT_VERSION}")
target_link_libraries(kiln_commands PUBLIC kiln_cli kiln_runtime PRIVATE CLI11::CLI11)
kiln_precompiled_headers(kiln_commands test)
kiln_unoptimized(kiln_commands)

add_executable(kiln main.cc)
target_link_libraries(kiln PRIVATE kiln_commands)
