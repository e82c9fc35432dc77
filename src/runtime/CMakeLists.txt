# What is linked into every model. The compiler embeds the archive, so its flags are the same in every kind of build.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
foreach(runtime kiln_runtime kiln_runtime_aarch64)
  add_library(${runtime} STATIC ${sources})
  target_include_directories(${runtime} PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  # Without fused multiply-adds, every architecture takes the same side of a threshold, as in NMS.
  target_compile_options(${runtime} PRIVATE
    -Wall -Wextra -Wno-missing-field-initializers -Wno-missing-designated-field-initializers
    -O2 -g0 -fPIC -fvisibility=hidden -ffunction-sections -fdata-sections -ffp-contract=off
    -fno-exceptions -fno-rtti -fno-threadsafe-statics -fno-stack-protector -fno-lto -U_FORTIFY_SOURCE -U_GLIBCXX_ASSERTIONS
    -fno-sanitize=all -fno-sanitize-coverage=inline-8bit-counters,indirect-calls,trace-cmp,pc-table,stack-depth
    -fno-profile-instr-generate -fno-coverage-mapping)
endforeach()
target_compile_options(kiln_runtime PRIVATE -march=x86-64)
kiln_for_aarch64(kiln_runtime_aarch64)

# The compiler copies the text of the ABI into every model's header.
set(abi_header ${PROJECT_SOURCE_DIR}/include/kiln/abi.h)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${abi_header})
file(READ ${abi_header} abi_text)
file(CONFIGURE OUTPUT abi_text.cc @ONLY
     CONTENT "namespace kiln {\nextern const char kAbiText[] = R\"abi(@abi_text@)abi\";\n}\n")
target_sources(kiln_compiler PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/abi_text.cc)
