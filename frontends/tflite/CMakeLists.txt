find_package(FlatBuffers REQUIRED)

# At configure time, so that clang-tidy finds the header too.
set(schema ${CMAKE_CURRENT_SOURCE_DIR}/schema.fbs)
set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${schema})
if(${schema} IS_NEWER_THAN ${generated}/schema_generated.h)
  find_program(KILN_FLATC flatc REQUIRED)
  execute_process(COMMAND ${KILN_FLATC} --cpp --scoped-enums -o ${generated} ${schema} COMMAND_ERROR_IS_FATAL ANY)
endif()

kiln_layer(tflite flatbuffers::flatbuffers_shared)
target_include_directories(kiln_tflite SYSTEM PRIVATE ${generated})
target_link_libraries(kiln_compiler PRIVATE flatbuffers::flatbuffers_shared)
