# What is linked into every model. The compiler embeds the archives, so their flags are the same in every kind of build.
function(kiln_runtime_archive name machine)
  add_library(${name} STATIC ${ARGN})
  kiln_for(${name} ${machine})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  # Without fused multiply-adds, every architecture takes the same side of a threshold, as in NMS. Android has no bcmp.
  target_compile_options(${name} PRIVATE
    -Wall -Wextra -Wno-missing-field-initializers -Wno-missing-designated-field-initializers
    -O2 -g0 -fvisibility=hidden -ffunction-sections -fdata-sections -ffp-contract=off -fno-builtin-bcmp
    -fno-exceptions -fno-rtti -fno-threadsafe-statics -fno-stack-protector -fno-lto -U_FORTIFY_SOURCE -U_GLIBCXX_ASSERTIONS
    -fno-profile-instr-generate -fno-coverage-mapping)
endfunction()

file(GLOB portable CONFIGURE_DEPENDS *.cc ops/*.cc)
list(FILTER portable EXCLUDE REGEX amx_simulator)
file(GLOB devices CONFIGURE_DEPENDS amx_simulator.cc gpu/*.cc)
set(linux os/linux.cc os/linux_forks.cc os/cgroups.cc)
kiln_runtime_archive(kiln_runtime x86_64 ${portable} ${linux} ${devices})
kiln_runtime_archive(kiln_runtime_aarch64 aarch64 ${portable} ${linux} ${devices})

# These are linked ahead of an archive for Linux, and so stand in for its members.
foreach(machine x86_64 aarch64)
  kiln_runtime_archive(kiln_musl_${machine} ${machine} os/linux_forks.cc)
  target_compile_definitions(kiln_musl_${machine} PRIVATE KILN_MUSL)
endforeach()

if(KILN_ALL_PLATFORMS)
  foreach(machine x86_64 aarch64 armv7)
    kiln_runtime_archive(kiln_none_${machine} ${machine} os/none.cc os/heap.cc)
  endforeach()

  # A page downloads the runtime, so it is compiled for size. Only what loops over tensors is also vectorized.
  set(loops ${portable})
  list(FILTER loops INCLUDE REGEX "/runtime/(ops/[a-z_]+|derivation|sampler)[.]cc$")
  set(rest ${portable})
  list(REMOVE_ITEM rest ${loops})
  kiln_runtime_archive(kiln_loops_wasm32 wasm32 ${loops})
  target_compile_options(kiln_loops_wasm32 PRIVATE -Os)
  kiln_runtime_archive(kiln_runtime_wasm32 wasm32 ${rest} os/web.cc os/heap.cc)
  target_compile_options(kiln_runtime_wasm32 PRIVATE -Oz)

  kiln_runtime_archive(kiln_runtime_armv7 armv7 ${portable} ${linux})
  kiln_runtime_archive(kiln_runtime_windows windows ${portable} os/windows.cc os/windows_startup.cc)
  set_source_files_properties(os/windows_startup.cc PROPERTIES COMPILE_OPTIONS -fno-builtin)
  kiln_runtime_archive(kiln_runtime_macos macos ${portable} os/macos.cc)
  # There the linker exports only what is visible, and is told which of that.
  target_compile_options(kiln_runtime_macos PRIVATE -fvisibility=default -fvisibility-inlines-hidden)
endif()

# The compiler copies the text of the ABI into every model's header.
set(abi_header ${PROJECT_SOURCE_DIR}/include/kiln/abi.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${abi_header})
file(READ ${abi_header} abi_text)
file(CONFIGURE OUTPUT abi_text.cc @ONLY
     CONTENT "namespace kiln {\nextern const char kAbiText[] = R\"abi(@abi_text@)abi\";\n}\n")
target_sources(kiln_compiler PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/abi_text.cc)
