find_package(ZLIB REQUIRED)
find_package(zstd CONFIG REQUIRED)
find_package(LLD REQUIRED CONFIG HINTS ${LLVM_DIR}/../lld ${LLVM_LIBRARY_DIR}/cmake/lld)

kiln_layer(codegen Halide::Halide kiln_llvm lldELF kiln_runtime xxhash)
target_link_options(kiln_compiler PRIVATE LINKER:--exclude-libs,liblldELF.a:liblldCommon.a)

# What every model is linked with travels inside the compiler. The stubs take none of the build's flags.
set(stubs)
foreach(soname libc.so.6 libm.so.6 libpthread.so.0)
  string(REGEX REPLACE "\\.so\\.[0-9]$" "" stem ${CMAKE_CURRENT_SOURCE_DIR}/stubs/${soname})
  file(GLOB versions CONFIGURE_DEPENDS ${stem}.map)
  list(TRANSFORM versions PREPEND -Wl,--version-script= OUTPUT_VARIABLE version_flags)
  add_custom_command(OUTPUT ${soname}
                     COMMAND ${CMAKE_C_COMPILER} -shared -nostdlib -Wl,-soname,${soname} ${version_flags} ${stem}.c
                             -o ${soname}
                     DEPENDS ${stem}.c stubs/stub.h ${versions} VERBATIM)
  list(APPEND stubs ${soname})
endforeach()
add_custom_command(OUTPUT embedded.cc
                   COMMAND ${CMAKE_COMMAND} -Druntime=$<TARGET_FILE:kiln_runtime> -Dfolder=${CMAKE_CURRENT_BINARY_DIR}
                           -Doutput=${CMAKE_CURRENT_BINARY_DIR}/embedded.cc -P ${CMAKE_CURRENT_SOURCE_DIR}/link/embed.cmake
                   DEPENDS kiln_runtime ${stubs} link/embed.cmake link/embedded.cc.in VERBATIM)
add_library(kiln_embedded OBJECT ${CMAKE_CURRENT_BINARY_DIR}/embedded.cc)
target_link_libraries(kiln_embedded PRIVATE kiln_base)
target_link_libraries(kiln_compiler PRIVATE kiln_embedded)
