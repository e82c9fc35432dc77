# What is linked into every model. The compiler embeds the archive, so its flags are the same in every kind of build.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
add_library(kiln_runtime STATIC ${sources})
target_include_directories(kiln_runtime PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_compile_options(kiln_runtime PRIVATE
  -Wall -Wextra -Wno-missing-field-initializers -Wno-missing-designated-field-initializers
  -O2 -g0 -march=x86-64 -fPIC -fvisibility=hidden -ffunction-sections -fdata-sections
  -fno-exceptions -fno-rtti -fno-threadsafe-statics -fno-stack-protector -fno-lto -U_FORTIFY_SOURCE -U_GLIBCXX_ASSERTIONS
  -fno-sanitize=all -fno-sanitize-coverage=inline-8bit-counters,indirect-calls,trace-cmp,pc-table,stack-depth
  -fno-profile-instr-generate -fno-coverage-mapping)
