# clang compiles for every architecture, so ARM code is an ordinary target with other flags. Only building tensorkiln
# needs Debian's cross headers and libraries: what a model is linked with is embedded in the compiler.

# kiln_for_aarch64(TARGET) builds a library or program for baseline ARMv8-A Linux, without sanitizers in any build.
# The target must not link anything that is built for the host.
function(kiln_for_aarch64 target)
  set(flags --target=aarch64-linux-gnu -march=armv8-a -fno-sanitize=all)
  # Outline atomics call into libgcc, which a model is linked without.
  target_compile_options(${target} PRIVATE ${flags} -mno-outline-atomics -mfix-cortex-a53-835769)
  target_link_options(${target} PRIVATE ${flags} LINKER:--fix-cortex-a53-843419)
  set_target_properties(${target} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endfunction()
