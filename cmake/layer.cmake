# kiln_layer(NAME [libraries...]) makes the object library kiln_NAME from every .cc file below the current folder, and
# adds it to the compiler.
function(kiln_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
  if(NOT sources)
    return()
  endif()
  add_library(kiln_${name} OBJECT ${sources})
  target_link_libraries(kiln_${name} PRIVATE kiln_base ${ARGN})
  target_link_libraries(kiln_compiler PRIVATE kiln_${name})
  kiln_precompiled_headers(kiln_${name} compiler)
endfunction()
