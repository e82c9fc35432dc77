set(warnings -Wall -Wextra -Wno-missing-field-initializers -Wno-missing-designated-field-initializers)

# The runner travels inside the library to machines that may have only libc, so it is the same in every kind of build.
file(GLOB runner_sources CONFIGURE_DEPENDS runner/*.cc contest/*.cc ${PROJECT_SOURCE_DIR}/src/loader/*.cc
                                           ${PROJECT_SOURCE_DIR}/src/backports/*.cc)
foreach(runner kiln_runner kiln_runner_aarch64)
  add_executable(${runner} ${runner_sources} wire.cc ../support/child.cc ../support/children.cc)
  set_target_properties(${runner} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_compile_options(${runner} PRIVATE ${warnings} -O2 -g0 -ffunction-sections -fdata-sections -fno-sanitize=all
    -fno-sanitize-coverage=inline-8bit-counters,indirect-calls,trace-cmp,pc-table,stack-depth)
  target_link_options(${runner} PRIVATE -fno-sanitize=all -static-libstdc++ -static-libgcc -s LINKER:--gc-sections)
  # An older glibc has functions in these two: see runner/old_glibc.cc. A model must get libc's own, not that file's.
  target_link_libraries(${runner} PRIVATE nlohmann_json::nlohmann_json -l:libpthread.so.0 -l:libdl.so.2)
  target_link_options(${runner} PRIVATE LINKER:--no-as-needed LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/runner/exports.map)
endforeach()
target_link_libraries(kiln_runner PRIVATE kiln_runtime)
target_link_libraries(kiln_runner_aarch64 PRIVATE kiln_runtime_aarch64)
kiln_for_aarch64(kiln_runner_aarch64)

add_custom_command(OUTPUT embedded.cc
                   COMMAND ${CMAKE_COMMAND} -Dx86_64=$<TARGET_FILE:kiln_runner> -Daarch64=$<TARGET_FILE:kiln_runner_aarch64>
                           -Doutput=${CMAKE_CURRENT_BINARY_DIR}/embedded.cc -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
                   DEPENDS kiln_runner kiln_runner_aarch64 embed.cmake embedded.cc.in VERBATIM)

# The side that stays here. Like the loader, it needs none of the compiler.
file(GLOB sources CONFIGURE_DEPENDS *.cc contest/*.cc)
add_library(kiln_remote STATIC ${sources} ../support/child.cc ${CMAKE_CURRENT_BINARY_DIR}/embedded.cc)
target_include_directories(kiln_remote PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_compile_options(kiln_remote PRIVATE ${warnings})
target_link_libraries(kiln_remote PUBLIC kiln_loader PRIVATE kiln_runtime Threads::Threads)
