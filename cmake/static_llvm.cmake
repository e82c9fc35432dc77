# Links LLVM's and lld's archives into the compiler, hidden, in place of libLLVM. The wheel then needs none of what
# libLLVM does (Z3, libedit), and cannot clash with the LLVM of another package in the same process.
file(GLOB archives ${LLVM_LIBRARY_DIR}/libLLVM*.a)
list(FILTER archives EXCLUDE REGEX "LLVM(TableGen|Testing|Fuzzer)")
set_property(TARGET kiln_llvm PROPERTY INTERFACE_LINK_LIBRARIES "")
set_property(TARGET lldCommon PROPERTY INTERFACE_LINK_LIBRARIES "")
set_property(TARGET lldCOFF lldELF lldMachO lldWasm PROPERTY INTERFACE_LINK_LIBRARIES lldCommon ZLIB::ZLIB zstd::libzstd_shared)

# The other architectures are half of LLVM's size.
set(left_out ${LLVM_TARGETS_TO_BUILD})
list(REMOVE_ITEM left_out X86 AArch64 ARM WebAssembly NVPTX)
list(TRANSFORM left_out REPLACE ".+" "KILN_LEAVE_OUT(\\0)")
list(JOIN left_out "\n" left_out)
file(CONFIGURE OUTPUT left_out_targets.inc CONTENT "${left_out}\n")
add_library(kiln_llvm_stubs OBJECT ${CMAKE_CURRENT_LIST_DIR}/static_llvm.cc)
target_include_directories(kiln_llvm_stubs PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(kiln_llvm_stubs PRIVATE kiln_llvm)

# lld finds a symbol in any archive, whatever their order. Its driver for Windows reads manifests with libxml2.
target_link_libraries(kiln_compiler PRIVATE kiln_llvm_stubs ${archives} -l:libxml2.so.2)
target_link_options(kiln_compiler PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined LINKER:--icf=safe)
