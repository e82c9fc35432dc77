# `cmake --install`, and the wheel, whose package folder is such a prefix too. docs/guide/install.md shows both layouts.
include(CMakePackageConfigHelpers)

set(package_folder lib/cmake/tensorkiln)
write_basic_package_version_file(tensorkilnConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/tensorkilnConfig.cmake cmake/kiln_add_model.cmake ${PROJECT_BINARY_DIR}/tensorkilnConfigVersion.cmake
        DESTINATION ${package_folder})
install(DIRECTORY include/kiln DESTINATION include)
install(TARGETS kiln DESTINATION bin)
install(TARGETS kiln_compiler kiln_loader DESTINATION lib)
set_target_properties(kiln PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")

if(SKBUILD)
  # Halide comes from its own wheel, and the system's libraries are copied in.
  set_target_properties(kiln_compiler PROPERTIES INSTALL_RPATH "$ORIGIN;$ORIGIN/../../halide/lib64")
  set_target_properties(python_compiler python_dsl python_commands PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
  install(TARGETS python_runtime python_compiler python_dsl python_commands DESTINATION .)
  install(FILES /usr/share/doc/llvm-22-dev/copyright DESTINATION licenses RENAME llvm OPTIONAL)
  install(FILES /usr/share/doc/libclc-22/copyright DESTINATION licenses RENAME libclc OPTIONAL)
  install(CODE "execute_process(COMMAND [[${KILN_PYTHON}]] [[${PROJECT_SOURCE_DIR}/scripts/bundle_libraries.py]]
                                        \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}\" COMMAND_ERROR_IS_FATAL ANY)")
  return()
endif()

# In a folder of its own, where it cannot be taken for another Halide in the same prefix.
install(IMPORTED_RUNTIME_ARTIFACTS Halide::Halide DESTINATION lib/tensorkiln)
set_target_properties(kiln_compiler PROPERTIES INSTALL_RPATH "$ORIGIN/tensorkiln;${LLVM_LIBRARY_DIR}")
if(KILN_BUILD_PYTHON)
  set_target_properties(python_compiler python_dsl python_commands PROPERTIES INSTALL_RPATH "$ORIGIN/../../..")
  install(DIRECTORY python/tensorkiln DESTINATION lib/tensorkiln/python PATTERN *.so EXCLUDE PATTERN __pycache__ EXCLUDE)
  install(TARGETS python_runtime python_compiler python_dsl python_commands DESTINATION lib/tensorkiln/python/tensorkiln)
endif()
