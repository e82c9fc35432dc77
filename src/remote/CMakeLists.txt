set(warnings -Wall -Wextra -Wno-missing-field-initializers -Wno-missing-designated-field-initializers)

# The runner travels inside the library to machines that may have only libc, so it is the same in every kind of build.
file(GLOB runner_sources CONFIGURE_DEPENDS runner/*.cc contest/*.cc ${PROJECT_SOURCE_DIR}/src/loader/*.cc
                                           ${PROJECT_SOURCE_DIR}/src/backports/*.cc)
function(kiln_linux_runner runner machine runtime)
  add_executable(${runner} ${runner_sources} wire.cc ../support/child.cc ../support/children.cc)
  kiln_for(${runner} ${machine})
  set_target_properties(${runner} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_compile_options(${runner} PRIVATE ${warnings} -O2 -g0 -ffunction-sections -fdata-sections)
  target_link_options(${runner} PRIVATE -static-libstdc++ -static-libgcc -s LINKER:--gc-sections
                      LINKER:--export-dynamic-symbol=pthread_atfork)
  # An older glibc has functions in these two: see runner/old_glibc.cc. A model must get libc's own, not that file's.
  target_link_libraries(${runner} PRIVATE ${runtime} nlohmann_json::nlohmann_json -l:libpthread.so.0 -l:libdl.so.2)
  target_link_options(${runner} PRIVATE LINKER:--no-as-needed LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/runner/exports.map)
endfunction()
kiln_linux_runner(kiln_runner x86_64 kiln_runtime)
kiln_embed(runners x86-64 kiln_runner)
kiln_linux_runner(kiln_runner_aarch64 aarch64 kiln_runtime_aarch64)
kiln_embed(runners aarch64 kiln_runner_aarch64)
if(KILN_ALL_PLATFORMS)
  list(FILTER runner_sources EXCLUDE REGEX backports/libc.cc)
  kiln_linux_runner(kiln_runner_armv7 armv7 kiln_runtime_armv7)
  target_compile_definitions(kiln_runner_armv7 PRIVATE _FILE_OFFSET_BITS=64)
  target_compile_options(kiln_runner_armv7 PRIVATE -Wno-psabi)
  kiln_embed(runners armv7 kiln_runner_armv7)

  add_executable(kiln_runner_windows runner/windows/main.cc runner/windows/library.cc runner/server.cc wire.cc ../loader/model.cc)
  kiln_for(kiln_runner_windows mingw)
  set_target_properties(kiln_runner_windows PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR} SUFFIX .exe
                                                       POSITION_INDEPENDENT_CODE OFF)
  target_compile_options(kiln_runner_windows PRIVATE ${warnings} -O2 -g0 -D_WIN32_WINNT=0x0A00)
  # With the stack that Microsoft's linker gives a program, a model that runs here has enough there.
  target_link_options(kiln_runner_windows PRIVATE -static -s LINKER:--gc-sections,--no-insert-timestamp,--stack,1048576)
  target_link_libraries(kiln_runner_windows PRIVATE kiln_runtime_windows synchronization)
  kiln_embed(runners x86_64-windows kiln_runner_windows)
endif()
set(node ${CMAKE_CURRENT_SOURCE_DIR}/runner/node)
kiln_embed(runners wasm32 ${KILN_WEB_LOADER} ${node}/wire.js ${node}/server.js ${node}/main.js)
kiln_write_embedded(runners kiln::remote::runner_files)

# The side that stays here. Like the loader, it needs none of the compiler.
file(GLOB sources CONFIGURE_DEPENDS *.cc contest/*.cc)
add_library(kiln_remote STATIC ${sources} ../support/child.cc ${CMAKE_CURRENT_BINARY_DIR}/runners.cc)
target_include_directories(kiln_remote PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_compile_options(kiln_remote PRIVATE ${warnings})
target_link_libraries(kiln_remote PUBLIC kiln_loader PRIVATE kiln_runtime Threads::Threads)
