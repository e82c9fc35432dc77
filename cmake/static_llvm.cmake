# Links LLVM's and lld's archives into the compiler, hidden, in place of libLLVM. The wheel then needs none of what
# libLLVM does (Z3, libxml2, ICU, libedit), and cannot clash with the LLVM of another package in the same process.
file(GLOB archives ${LLVM_LIBRARY_DIR}/libLLVM*.a)
list(FILTER archives EXCLUDE REGEX "LLVM(TableGen|Testing|Fuzzer)")
set_property(TARGET kiln_llvm PROPERTY INTERFACE_LINK_LIBRARIES "")
set_property(TARGET lldCommon PROPERTY INTERFACE_LINK_LIBRARIES "")
set_property(TARGET lldELF PROPERTY INTERFACE_LINK_LIBRARIES lldCommon ZLIB::ZLIB zstd::libzstd_shared)

# Debian's LLVM refers to Polly for link-time optimisation, which the compiler never does.
add_library(kiln_no_polly OBJECT ${CMAKE_CURRENT_LIST_DIR}/no_polly.cc)
target_link_libraries(kiln_no_polly PRIVATE kiln_llvm)

# lld finds a symbol in any archive, whatever their order.
target_link_libraries(kiln_compiler PRIVATE kiln_no_polly ${archives})
target_link_options(kiln_compiler PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined LINKER:--icf=safe)
