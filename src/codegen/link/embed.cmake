# Writes ${output} from embedded.cc.in. The digest makes a compiler cache, which cannot see `.incbin`, compile it again.
foreach(file IN ITEMS ${runtime} ${folder}/libc.so.6 ${folder}/libm.so.6 ${folder}/libpthread.so.0)
  file(SHA1 ${file} hash)
  string(APPEND digest ${hash})
endforeach()
configure_file(${CMAKE_CURRENT_LIST_DIR}/embedded.cc.in ${output} @ONLY)
file(TOUCH ${output})
