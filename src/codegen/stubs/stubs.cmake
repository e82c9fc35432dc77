# What each platform's models are linked with. It all travels inside the compiler, so that compiling needs no system
# library. A stub has a system library's name and symbols, and no code: it is never loaded.
include(${CMAKE_CURRENT_LIST_DIR}/functions.cmake)
set(stub_folder ${CMAKE_CURRENT_LIST_DIR})
set(made ${CMAKE_CURRENT_BINARY_DIR})

# A reference without a version binds to glibc's oldest one, which for some functions is a slower wrapper. So a .map
# file gives a later version of those.
function(kiln_elf_stub platform machine soname)
  set(stub ${made}/${platform}-${soname})
  list(TRANSFORM ARGN REPLACE ".+" "void \\0(void) {}" OUTPUT_VARIABLE definitions)
  list(JOIN definitions "\n" definitions)
  file(CONFIGURE OUTPUT ${stub}.c CONTENT "${definitions}\n")
  file(GLOB versions CONFIGURE_DEPENDS ${stub_folder}/${soname}.map ${stub_folder}/${soname}.${machine}.map)
  list(TRANSFORM versions PREPEND -Wl,--version-script= OUTPUT_VARIABLE version_flags)
  add_custom_command(OUTPUT ${stub}
                     COMMAND ${CMAKE_C_COMPILER} ${KILN_FLAGS_${machine}} -fuse-ld=lld-22 -shared -nostdlib -fno-builtin -w
                             -Wl,-zmax-page-size=4096,-soname,${soname} ${version_flags} ${stub}.c -o ${stub}
                     DEPENDS ${stub}.c ${versions} VERBATIM)
  kiln_embed(linked ${platform} ${stub})
endfunction()

# Since glibc 2.34 libdl and libpthread are parts of libc. Naming them lets a model load on older systems too.
# `raise` is for a division by zero in libgcc.
function(kiln_glibc platform machine)
  kiln_elf_stub(${platform} ${machine} libm.so.6 ${linux_math_functions})
  kiln_elf_stub(${platform} ${machine} libdl.so.2 ${driver_functions})
  kiln_elf_stub(${platform} ${machine} libpthread.so.0 ${thread_functions} ${device_thread_functions})
  kiln_elf_stub(${platform} ${machine} libc.so.6 ${linux_functions} ${device_functions} raise)
endfunction()

# Where there is no system, the functions of every C library are musl's own. A model keeps those that it calls.
# Any further arguments are more for add_custom_command.
function(kiln_musl_functions key triple)
  set(names ${string_functions} ${linux_math_functions})
  list(TRANSFORM names PREPEND --undefined=)
  add_custom_command(OUTPUT ${made}/${key}.o
                     COMMAND ld.lld-22 --relocatable --unique --strip-debug ${names} /usr/lib/${triple}/libc.a -o ${key}.o
                     ${ARGN}
                     DEPENDS /usr/lib/${triple}/libc.a VERBATIM)
  kiln_embed(linked ${key} ${made}/${key}.o)
endfunction()

kiln_embed(linked x86_64-linux kiln_runtime)
kiln_glibc(x86_64-linux x86_64)
kiln_embed(linked aarch64 kiln_runtime_aarch64)
kiln_glibc(aarch64 aarch64)

kiln_embed(linked x86_64-linux-musl kiln_musl_x86_64 kiln_runtime)
kiln_embed(linked aarch64-linux-musl kiln_musl_aarch64 kiln_runtime_aarch64)

kiln_embed(linked aarch64-android kiln_runtime_aarch64)
kiln_elf_stub(aarch64-android aarch64 libm.so ${linux_math_functions})
kiln_elf_stub(aarch64-android aarch64 libc.so ${linux_functions} ${thread_functions})

if(NOT KILN_ALL_PLATFORMS)
  return()
endif()

# Of wasi-libc a model takes only mathematics and strings, which do not call WASI.
add_custom_command(OUTPUT ${made}/wasm32-libc.a
                   COMMAND llvm-strip-22 --strip-debug /usr/lib/wasm32-wasi/libc.a -o wasm32-libc.a
                   DEPENDS /usr/lib/wasm32-wasi/libc.a VERBATIM)
kiln_embed(linked wasm32 kiln_runtime_wasm32 kiln_loops_wasm32 ${made}/wasm32-libc.a ${KILN_WASM_BUILTINS})

# armv7 has no instructions for 64-bit division and conversions.
execute_process(COMMAND ${CMAKE_C_COMPILER} ${KILN_FLAGS_armv7} -print-libgcc-file-name OUTPUT_VARIABLE armv7_libgcc
                OUTPUT_STRIP_TRAILING_WHITESPACE)
add_custom_command(OUTPUT ${made}/armv7-libgcc.a COMMAND llvm-strip-22 --strip-debug ${armv7_libgcc} -o armv7-libgcc.a VERBATIM)
kiln_embed(linked armv7 kiln_runtime_armv7 ${made}/armv7-libgcc.a)
kiln_glibc(armv7 armv7)

kiln_embed(linked x86_64-none kiln_none_x86_64 kiln_runtime)
kiln_musl_functions(x86_64-none x86_64-linux-musl
                    COMMAND ${KILN_PYTHON} ${PROJECT_SOURCE_DIR}/scripts/drop_stack_guards.py x86_64-none.o)
kiln_embed(linked aarch64-none kiln_none_aarch64 kiln_runtime_aarch64)
kiln_musl_functions(aarch64-none aarch64-linux-musl)
kiln_embed(linked armv7-none kiln_none_armv7 kiln_runtime_armv7 ${made}/armv7-libgcc.a)
kiln_musl_functions(armv7-none arm-linux-musleabihf)

function(kiln_windows_stub dll)
  list(JOIN ARGN "\n" names)
  file(CONFIGURE OUTPUT ${made}/${dll}.def CONTENT "LIBRARY ${dll}.dll\nEXPORTS\n${names}\n")
  add_custom_command(OUTPUT ${made}/${dll}.lib COMMAND llvm-dlltool-22 -m i386:x86-64 -d ${dll}.def -l ${dll}.lib
                     DEPENDS ${made}/${dll}.def VERBATIM)
  kiln_embed(linked x86_64-windows ${made}/${dll}.lib)
endfunction()
kiln_embed(linked x86_64-windows kiln_runtime_windows)
kiln_windows_stub(kernel32 ${kernel32_functions})
kiln_windows_stub(api-ms-win-core-synch-l1-2-0 ${synch_functions})
kiln_windows_stub(ucrtbase ${ucrt_functions})

list(TRANSFORM macos_functions PREPEND _)
list(JOIN macos_functions ", " macos_symbols)
file(CONFIGURE OUTPUT ${made}/libSystem.tbd CONTENT [[--- !tapi-tbd
tbd-version: 4
targets: [ arm64-macos ]
install-name: /usr/lib/libSystem.B.dylib
exports:
  - targets: [ arm64-macos ]
    symbols: [ dyld_stub_binder, @macos_symbols@ ]
...
]])
kiln_embed(linked aarch64-macos kiln_runtime_macos ${made}/libSystem.tbd)
