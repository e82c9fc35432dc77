# clang compiles for every machine, so code for another is an ordinary target with other flags. Only building tensorkiln
# needs Debian's cross headers and libraries: what a model is linked with is embedded in the compiler.

set(KILN_FLAGS_x86_64 -march=x86-64)
# Outline atomics call into libgcc, which a model is linked without. Android keeps x18 for itself.
set(KILN_FLAGS_aarch64 --target=aarch64-linux-gnu -march=armv8-a -mno-outline-atomics -mfix-cortex-a53-835769 -ffixed-x18)
set(KILN_FLAGS_armv7 --target=armv7-linux-gnueabihf -mfpu=vfpv3-d16)

# The other platforms need these, which the demo does without. The build notices when they arrive.
set(libcxx ${LLVM_INSTALL_PREFIX}/include/c++/v1)
set(KILN_WASM_BUILTINS ${LLVM_LIBRARY_DIR}/clang/22/lib/wasi/libclang_rt.builtins-wasm32.a)
set(KILN_ALL_PLATFORMS TRUE)
foreach(file ${libcxx}/__config_site ${KILN_WASM_BUILTINS} /usr/arm-linux-gnueabihf/include/c++/*/vector
             /usr/lib/wasm32-wasi/libc.a /usr/lib/x86_64-linux-musl/libc.a /usr/lib/aarch64-linux-musl/libc.a
             /usr/lib/arm-linux-musleabihf/libc.a /usr/lib/gcc/x86_64-w64-mingw32/*/include/c++/vector)
  file(GLOB found CONFIGURE_DEPENDS ${file})
  if(NOT found AND SKBUILD)
    message(FATAL_ERROR "A wheel is for every platform, and there is no ${file}: run scripts/setup --system")
  elseif(NOT found)
    set(KILN_ALL_PLATFORMS FALSE)
  endif()
endforeach()

# Without a hosted library, clang's own <stdint.h> is used. -ffreestanding would also make every memcpy a call.
set(foreign_headers -Wno-builtin-macro-redefined -D__STDC_HOSTED__=0 -nostdlibinc -nostdinc++ -isystem${libcxx}
    -idirafter/usr/include/x86_64-linux-musl -include${PROJECT_SOURCE_DIR}/src/runtime/os/foreign_headers.h)
set(KILN_FLAGS_macos --target=arm64-apple-macosx11.0 ${foreign_headers})
set(KILN_FLAGS_windows --target=x86_64-pc-windows-gnu ${foreign_headers})
# A worker's stack has no guard page: see src/codegen/wasm/stack.h.
set(KILN_FLAGS_wasm32 --target=wasm32-unknown-unknown -msimd128 -matomics -fno-PIC -Wframe-larger-than=65536
    -Werror=frame-larger-than ${foreign_headers})
# For the runner alone, which uses MinGW's C++ library.
set(KILN_FLAGS_mingw --target=x86_64-w64-mingw32)

# JavaScript is embedded as these files, one after another. A model's ES module and node's runner share the loader.
set(KILN_WEB ${PROJECT_SOURCE_DIR}/src/runtime/web)
set(KILN_WEB_LOADER ${KILN_WEB}/module_file.js ${KILN_WEB}/workers.js ${KILN_WEB}/library.js)

# kiln_for(TARGET MACHINE) builds a library or program for the baseline of one of those, without sanitizers in any
# build. The target must not link anything that is built for another.
function(kiln_for target machine)
  target_compile_options(${target} PRIVATE ${KILN_FLAGS_${machine}} -fno-sanitize=all
    -fno-sanitize-coverage=inline-8bit-counters,indirect-calls,trace-cmp,pc-table,stack-depth)
  target_link_options(${target} PRIVATE ${KILN_FLAGS_${machine}} -fno-sanitize=all
    $<$<STREQUAL:${machine},aarch64>:LINKER:--fix-cortex-a53-843419>)
  if(NOT machine STREQUAL x86_64)
    set_target_properties(${target} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  endif()
endfunction()
