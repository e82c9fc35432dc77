# scripts/setup installs all of these.
set(KILN_PYTHON ${PROJECT_SOURCE_DIR}/.venv/bin/python CACHE FILEPATH "A Python with the halide and onnx wheels")
execute_process(COMMAND ${KILN_PYTHON} -c "import os, sysconfig; print(os.path.realpath(sysconfig.get_path('platlib')))"
                OUTPUT_VARIABLE KILN_SITE_PACKAGES OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

find_package(Threads REQUIRED)
find_package(Halide 21 REQUIRED HINTS ${KILN_SITE_PACKAGES}/halide/lib64/cmake/Halide
             PATHS ${KILN_SITE_PACKAGES}/halide)
find_package(LLVM 22.1 REQUIRED CONFIG HINTS /usr/lib/llvm-22)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)

add_library(kiln_llvm INTERFACE)
target_include_directories(kiln_llvm SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS})
target_link_libraries(kiln_llvm INTERFACE LLVM)

add_library(kiln_base INTERFACE)
target_include_directories(kiln_base INTERFACE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src
                                               ${PROJECT_SOURCE_DIR})
target_compile_options(kiln_base INTERFACE -Wall -Wextra -Wno-missing-field-initializers -Wno-c2y-extensions
                                           -Wno-missing-designated-field-initializers)
target_link_libraries(kiln_base INTERFACE fmt::fmt Threads::Threads)
