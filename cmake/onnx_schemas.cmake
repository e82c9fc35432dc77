# Defines kiln_onnx_schemas. The library never changes with our code, so it is built once, beside the wheel that it comes
# from, and every build tree shares it.
find_package(Protobuf REQUIRED)

cmake_path(SET default_folder NORMALIZE ${KILN_SITE_PACKAGES}/../../../onnx-schemas)
set(KILN_ONNX_SCHEMAS_DIR ${default_folder} CACHE PATH "Where ONNX's schemas are built")
set(definitions ONNX_ML=1 ONNX_NAMESPACE=kiln_onnx ONNX_USE_LITE_PROTO=1 __ONNX_NO_DOC_STRINGS
                __ONNX_DISABLE_STATIC_REGISTRATION)

# A release may correct a definition and add no operator, so the key holds the wheel's version.
file(GLOB wheel RELATIVE ${KILN_SITE_PACKAGES} CONFIGURE_DEPENDS ${KILN_SITE_PACKAGES}/onnx-*.dist-info)
file(SHA256 ${CMAKE_CURRENT_LIST_DIR}/onnx/CMakeLists.txt recipe)
string(SHA256 key "${recipe} ${wheel} ${definitions} ${Protobuf_VERSION}")

file(LOCK ${KILN_ONNX_SCHEMAS_DIR}.lock)
if(NOT EXISTS ${KILN_ONNX_SCHEMAS_DIR}/${key})
  message(STATUS "Building ONNX's schemas in ${KILN_ONNX_SCHEMAS_DIR}")
  execute_process(COMMAND ${CMAKE_COMMAND} --fresh -S ${CMAKE_CURRENT_LIST_DIR}/onnx -B ${KILN_ONNX_SCHEMAS_DIR}
                          -G ${CMAKE_GENERATOR} -DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}
                          -DSITE_PACKAGES=${KILN_SITE_PACKAGES} "-DDEFINITIONS=${definitions}"
                  OUTPUT_QUIET COMMAND_ERROR_IS_FATAL ANY)
  cmake_host_system_information(RESULT cores QUERY NUMBER_OF_LOGICAL_CORES)
  execute_process(COMMAND ${CMAKE_COMMAND} --build ${KILN_ONNX_SCHEMAS_DIR} --parallel ${cores}
                  COMMAND_ERROR_IS_FATAL ANY)
  file(TOUCH ${KILN_ONNX_SCHEMAS_DIR}/${key})
endif()
file(LOCK ${KILN_ONNX_SCHEMAS_DIR}.lock RELEASE)

add_library(kiln_onnx_schemas INTERFACE)
target_include_directories(kiln_onnx_schemas SYSTEM INTERFACE ${KILN_ONNX_SCHEMAS_DIR}/include ${KILN_SITE_PACKAGES})
target_compile_definitions(kiln_onnx_schemas INTERFACE ${definitions})
# Debian's static protobuf is not position-independent, so it is linked dynamically. The lite runtime has no registry of
# messages, and so cannot clash with Python's onnx.
target_link_libraries(kiln_onnx_schemas INTERFACE ${KILN_ONNX_SCHEMAS_DIR}/libkiln_onnx_schemas.a
                      ${KILN_ONNX_SCHEMAS_DIR}/libkiln_onnx_messages.a protobuf::libprotobuf-lite)
# Collecting sections also drops the unused parts of ONNX's inliner, which refer to code that is not built.
target_link_options(kiln_onnx_schemas INTERFACE LINKER:--gc-sections LINKER:--exclude-libs,libkiln_onnx_schemas.a
                    LINKER:--exclude-libs,libkiln_onnx_messages.a)
