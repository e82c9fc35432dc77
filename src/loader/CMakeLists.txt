add_library(kiln_loader STATIC elf.cc model.cc)
target_include_directories(kiln_loader PUBLIC ${PROJECT_SOURCE_DIR}/include PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(kiln_loader PRIVATE -Wall -Wextra)
target_link_libraries(kiln_loader PRIVATE ${CMAKE_DL_LIBS})
