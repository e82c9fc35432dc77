find_package(ZLIB REQUIRED)
find_package(zstd CONFIG REQUIRED)
find_package(LLD REQUIRED CONFIG HINTS ${LLVM_DIR}/../lld ${LLVM_LIBRARY_DIR}/cmake/lld)

kiln_layer(codegen Halide::Halide kiln_llvm lldCOFF lldELF lldMachO lldWasm kiln_runtime xxhash)
# The kernel cache is keyed by the build id.
target_link_options(kiln_compiler PRIVATE LINKER:--build-id=sha1 LINKER:--exclude-libs,liblldCOFF.a:liblldELF.a:liblldMachO.a:liblldWasm.a:liblldCommon.a
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_property(TARGET kiln_compiler APPEND PROPERTY LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
if(SKBUILD)
  include(${PROJECT_SOURCE_DIR}/cmake/static_llvm.cmake)
endif()

include(stubs/stubs.cmake)
# libclc's other flavour for NVIDIA, nvptx64--nvidiacl.bc, calls into the toolkit's libdevice.
find_file(KILN_LIBCLC nvptx64--.bc PATHS ${LLVM_LIBRARY_DIR}/clc /usr/lib/clc /usr/lib64/clc /usr/share/clc REQUIRED)
add_custom_command(OUTPUT ptx_math.bc
                   COMMAND ${CMAKE_COMMAND} -Dlibclc=${KILN_LIBCLC} -Dtools=${LLVM_TOOLS_BINARY_DIR} -Doutput=ptx_math.bc
                           -P ${CMAKE_CURRENT_SOURCE_DIR}/gpu/math_library.cmake
                   DEPENDS ${KILN_LIBCLC} gpu/math_library.cmake VERBATIM)
kiln_embed(linked ptx_math ${CMAKE_CURRENT_BINARY_DIR}/ptx_math.bc)
kiln_embed(linked web_module ${KILN_WEB_LOADER} ${KILN_WEB}/ports.js ${KILN_WEB}/model.js)
kiln_embed(linked web_types ${KILN_WEB}/model.d.ts)
kiln_write_embedded(linked kiln::embedded_files)
add_library(kiln_embedded OBJECT ${CMAKE_CURRENT_BINARY_DIR}/linked.cc)
target_link_libraries(kiln_embedded PRIVATE kiln_base)
target_link_libraries(kiln_compiler PRIVATE kiln_embedded)
