# Puts files that the build makes inside a library, which then gives them by a key.

# kiln_embed(GROUP KEY files or targets...) adds to the files of a key.
function(kiln_embed group key)
  foreach(item IN LISTS ARGN)
    set_property(GLOBAL APPEND PROPERTY kiln_${group}_inputs ${item})
    if(TARGET ${item})
      set(item $<TARGET_FILE:${item}>)
    endif()
    set_property(GLOBAL APPEND PROPERTY kiln_${group}_files ${key}=${item})
  endforeach()
endfunction()

# Writes GROUP.cc, which defines `std::vector<std::string_view> FUNCTION(std::string_view key)`.
function(kiln_write_embedded group function)
  get_property(files GLOBAL PROPERTY kiln_${group}_files)
  get_property(inputs GLOBAL PROPERTY kiln_${group}_inputs)
  set(script ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/write_embedded.cmake)
  add_custom_command(OUTPUT ${group}.cc
                     COMMAND ${CMAKE_COMMAND} "-Dfiles=${files}" -Dfunction=${function} -Doutput=${group}.cc -P ${script}
                     DEPENDS ${inputs} ${script} VERBATIM)
endfunction()
