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
  # bundle_libraries.py sets the paths on which the binaries find each other.
  install(TARGETS python_runtime python_compiler python_dsl python_commands DESTINATION .)
  install(FILES /usr/share/doc/llvm-22-dev/copyright DESTINATION licenses RENAME llvm OPTIONAL)
  install(FILES /usr/share/doc/musl/copyright DESTINATION licenses RENAME musl OPTIONAL)
  install(FILES /usr/share/doc/wasi-libc/copyright DESTINATION licenses RENAME wasi-libc OPTIONAL)
  install(FILES /usr/share/doc/libclc-22/copyright DESTINATION licenses RENAME libclc OPTIONAL)
  file(GLOB halide_licence ${KILN_SITE_PACKAGES}/halide-*.dist-info/licenses/LICENSE.txt)
  install(FILES ${halide_licence} DESTINATION licenses RENAME halide)

  function(kiln_install_script script argument)
    install(CODE "execute_process(COMMAND [[${KILN_PYTHON}]] -B [[${PROJECT_SOURCE_DIR}/scripts/${script}]] [[${argument}]]
                                          \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}\" COMMAND_ERROR_IS_FATAL ANY)")
  endfunction()
  set(tag $ENV{_PYTHON_HOST_PLATFORM})  # From pyproject.toml.
  if(tag MATCHES "^manylinux")
    include(cmake/backports.cmake)
  endif()
  kiln_install_script(bundle_libraries.py $<TARGET_FILE:Halide::Halide>)
  if(TARGET kiln_backports)
    kiln_install_script(backport_imports.py ${tag})
  endif()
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
