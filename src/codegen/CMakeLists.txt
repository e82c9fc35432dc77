find_package(ZLIB REQUIRED)
find_package(zstd CONFIG REQUIRED)
find_package(LLD REQUIRED CONFIG HINTS ${LLVM_DIR}/../lld ${LLVM_LIBRARY_DIR}/cmake/lld)

kiln_layer(codegen Halide::Halide kiln_llvm lldELF kiln_runtime xxhash)
# The kernel cache is keyed by the build id.
target_link_options(kiln_compiler PRIVATE LINKER:--build-id=sha1 LINKER:--exclude-libs,liblldELF.a:liblldCommon.a
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_property(TARGET kiln_compiler APPEND PROPERTY LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
if(SKBUILD)
  include(${PROJECT_SOURCE_DIR}/cmake/static_llvm.cmake)
endif()

# What every model is linked with travels inside the compiler. The stubs take none of the build's flags.
set(stubs)
foreach(machine x86_64 aarch64)
  foreach(soname libc.so.6 libdl.so.2 libm.so.6 libpthread.so.0)
    string(REGEX REPLACE "\\.so\\.[0-9]$" "" stem ${CMAKE_CURRENT_SOURCE_DIR}/stubs/${soname})
    file(GLOB versions CONFIGURE_DEPENDS ${stem}.map ${stem}.${machine}.map)
    list(TRANSFORM versions PREPEND -Wl,--version-script= OUTPUT_VARIABLE version_flags)
    add_custom_command(OUTPUT ${machine}-${soname}
                       COMMAND ${CMAKE_C_COMPILER} --target=${machine}-linux-gnu -fuse-ld=lld-22 -shared -nostdlib
                               -Wl,-zmax-page-size=4096,-soname,${soname} ${version_flags} ${stem}.c
                               -o ${machine}-${soname}
                       DEPENDS ${stem}.c stubs/stub.h ${versions} VERBATIM)
    list(APPEND stubs ${machine}-${soname})
  endforeach()
endforeach()
# libclc's other flavour for NVIDIA, nvptx64--nvidiacl.bc, calls into the toolkit's libdevice.
find_file(KILN_LIBCLC nvptx64--.bc PATHS ${LLVM_LIBRARY_DIR}/clc /usr/lib/clc /usr/lib64/clc /usr/share/clc REQUIRED)
add_custom_command(OUTPUT ptx_math.bc
                   COMMAND ${CMAKE_COMMAND} -Dlibclc=${KILN_LIBCLC} -Dtools=${LLVM_TOOLS_BINARY_DIR} -Doutput=ptx_math.bc
                           -P ${CMAKE_CURRENT_SOURCE_DIR}/gpu/math_library.cmake
                   DEPENDS ${KILN_LIBCLC} gpu/math_library.cmake VERBATIM)
add_custom_command(OUTPUT embedded.cc
                   COMMAND ${CMAKE_COMMAND} -Dx86_64_runtime=$<TARGET_FILE:kiln_runtime>
                           -Daarch64_runtime=$<TARGET_FILE:kiln_runtime_aarch64> -Dfolder=${CMAKE_CURRENT_BINARY_DIR}
                           -Doutput=${CMAKE_CURRENT_BINARY_DIR}/embedded.cc -P ${CMAKE_CURRENT_SOURCE_DIR}/link/embed.cmake
                   DEPENDS kiln_runtime kiln_runtime_aarch64 ${stubs} ptx_math.bc link/embed.cmake link/embedded.cc.in
                   VERBATIM)
add_library(kiln_embedded OBJECT ${CMAKE_CURRENT_BINARY_DIR}/embedded.cc)
target_link_libraries(kiln_embedded PRIVATE kiln_base)
target_link_libraries(kiln_compiler PRIVATE kiln_embedded)
