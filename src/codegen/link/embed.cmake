# Writes ${output} from embedded.cc.in. The digest makes a compiler cache, which cannot see `.incbin`, compile it again.
file(GLOB stubs ${folder}/*-lib*.so.*)
foreach(file IN ITEMS ${x86_64_runtime} ${aarch64_runtime} ${stubs} ${folder}/ptx_math.bc)
  file(SHA1 ${file} hash)
  string(APPEND digest ${hash})
endforeach()
configure_file(${CMAKE_CURRENT_LIST_DIR}/embedded.cc.in ${output} @ONLY)
file(TOUCH ${output})
