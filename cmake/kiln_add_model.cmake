# kiln_add_model(NAME MODEL.onnx [STATIC | SHARED] [PREFIX prefix] [TARGETS target...] [SHAPES input=1x3x224x224...]
#                [TUNING_LOG file] [SCHEDULES file] [PREPROCESS file-or-preset] [PLUGINS target-or-file...]
#                [OPTIONS flag...] [DEPENDS file...])
#
# Compiles the model during the build, into the library target NAME with the header "NAME.h".
function(kiln_add_model name model)
  cmake_parse_arguments(PARSE_ARGV 2 arg "STATIC;SHARED" "PREFIX;TUNING_LOG;SCHEDULES;PREPROCESS"
                        "TARGETS;SHAPES;PLUGINS;OPTIONS;DEPENDS")
  if(DEFINED arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "kiln_add_model(${name}): unknown arguments: ${arg_UNPARSED_ARGUMENTS}")
  elseif(DEFINED arg_KEYWORDS_MISSING_VALUES)
    message(FATAL_ERROR "kiln_add_model(${name}): no value for ${arg_KEYWORDS_MISSING_VALUES}")
  elseif(arg_STATIC AND arg_SHARED)
    message(FATAL_ERROR "kiln_add_model(${name}): give STATIC or SHARED, not both")
  endif()
  if(NOT DEFINED arg_PREFIX)
    string(MAKE_C_IDENTIFIER "${name}" arg_PREFIX)
  endif()
  if(NOT arg_TARGETS AND CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
    set(arg_TARGETS aarch64)
  endif()

  cmake_path(ABSOLUTE_PATH model)
  set(flags --prefix "${arg_PREFIX}")
  set(inputs "${model}")
  foreach(target IN LISTS arg_TARGETS)
    list(APPEND flags --target "${target}")
  endforeach()
  foreach(shape IN LISTS arg_SHAPES)
    list(APPEND flags --shape "${shape}")
  endforeach()
  if(arg_PREPROCESS MATCHES "^(imagenet|yolo|unit)$"
     AND (IS_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}/${arg_PREPROCESS}"
          OR NOT EXISTS "${CMAKE_CURRENT_SOURCE_DIR}/${arg_PREPROCESS}"))
    list(APPEND flags --preprocess "${arg_PREPROCESS}")
    unset(arg_PREPROCESS)
  endif()
  foreach(keyword TUNING_LOG SCHEDULES PREPROCESS)
    if(DEFINED arg_${keyword})
      cmake_path(ABSOLUTE_PATH arg_${keyword} OUTPUT_VARIABLE file)
      string(TOLOWER "--${keyword}" flag)
      string(REPLACE "_" "-" flag "${flag}")
      list(APPEND flags ${flag} "${file}")
      list(APPEND inputs "${file}")
    endif()
  endforeach()
  foreach(plugin IN LISTS arg_PLUGINS)
    if(TARGET "${plugin}")
      list(APPEND flags --plugin "$<TARGET_FILE:${plugin}>")
    else()
      cmake_path(ABSOLUTE_PATH plugin)
      list(APPEND flags --plugin "${plugin}")
    endif()
    list(APPEND inputs "${plugin}")
  endforeach()

  if(arg_SHARED)
    set(kind SHARED)
    set(extension so)
  else()
    set(kind STATIC)
    set(extension a)
  endif()
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${name}.kiln")
  set(library "${folder}/lib${name}.${extension}")
  file(MAKE_DIRECTORY "${folder}")
  add_custom_command(OUTPUT "${library}" "${folder}/${name}.h"
                     COMMAND tensorkiln::kiln compile "${model}" -o "${library}" ${flags} ${arg_OPTIONS}
                     COMMAND "${CMAKE_COMMAND}" -E rename "${folder}/lib${name}.h" "${folder}/${name}.h"
                     DEPENDS ${inputs} ${arg_DEPENDS} "$<TARGET_FILE:tensorkiln::kiln>" "$<TARGET_FILE:tensorkiln::compiler>"
                     WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}" COMMENT "Compiling the model ${name}" VERBATIM)
  add_custom_target(${name}_compile ALL DEPENDS "${library}")

  add_library(${name} ${kind} IMPORTED GLOBAL)
  set_target_properties(${name} PROPERTIES IMPORTED_LOCATION "${library}" IMPORTED_NO_SONAME TRUE
                        INTERFACE_INCLUDE_DIRECTORIES "${folder}" INTERFACE_LINK_LIBRARIES "m;pthread;${CMAKE_DL_LIBS}")
  add_dependencies(${name} ${name}_compile)
endfunction()
