# What the wheel needs of glibc and libstdc++, and the oldest system that it is for does not have, in one library.
# scripts/backport_imports.py points the wheel's binaries at it.

# GCC's own code for what libstdc++ has gained since GCC 7. None of it may hold the state of locales, of streams or of
# the exceptions in flight: a process has that once, in the system's libstdc++.
set(parts cow-stdexcept eh_ptr floating_from_chars floating_to_chars fs_dir fs_ops fs_path functexcept futex
          memory_resource shared_ptr snprintf_lite sso_string sstream-inst string-inst)
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libstdc++.a
                OUTPUT_VARIABLE archive OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
set(folder ${PROJECT_BINARY_DIR}/libstdc++)
file(MAKE_DIRECTORY ${folder})
execute_process(COMMAND ${CMAKE_AR} x ${archive} WORKING_DIRECTORY ${folder} COMMAND_ERROR_IS_FATAL ANY)
file(GLOB objects ${folder}/*.o)
list(JOIN parts | parts)
# A name recurs for each edition of C++, with a number before it.
list(FILTER objects INCLUDE REGEX "/(lt[0-9]+-)?(${parts})\\.o$")

set(sources ${PROJECT_SOURCE_DIR}/src/backports)
add_library(kiln_backports SHARED ${sources}/libc.cc ${sources}/single_threaded.cc ${objects})
target_compile_options(kiln_backports PRIVATE -Wall -Wextra)
target_link_options(kiln_backports PRIVATE LINKER:--gc-sections LINKER:--no-undefined LINKER:--no-as-needed
                    LINKER:--version-script=${sources}/exports.map)
# Before glibc 2.34, much of libc was in these.
target_link_libraries(kiln_backports PRIVATE -l:libpthread.so.0 -l:libdl.so.2 -l:librt.so.1)
install(TARGETS kiln_backports DESTINATION lib)

target_sources(kiln PRIVATE ${sources}/start.cc)
# Users link this archive themselves.
target_sources(kiln_loader PRIVATE ${sources}/single_threaded.cc)
# Conversions of float16 are new in libgcc_s, and its archive has them too.
foreach(target kiln kiln_compiler python_runtime python_compiler python_dsl python_commands)
  target_link_libraries(${target} PRIVATE gcc)
endforeach()
