find_package(benchmark REQUIRED)

# Each NAME_benchmark.cc is a program.
file(GLOB sources CONFIGURE_DEPENDS *_benchmark.cc)
foreach(source ${sources})
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE kiln_cli benchmark::benchmark)
  kiln_precompiled_headers(${name} compiler)
endforeach()
