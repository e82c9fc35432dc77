# Writes ${output} from embedded.cc.in. The digest makes a compiler cache, which cannot see `.incbin`, compile it again.
file(SHA1 ${x86_64} first)
file(SHA1 ${aarch64} second)
set(digest ${first}${second})
configure_file(${CMAKE_CURRENT_LIST_DIR}/embedded.cc.in ${output} @ONLY)
file(TOUCH ${output})
