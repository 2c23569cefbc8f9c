# `cmake --install` gives a prefix that needs only glibc, and that can be moved.
include(CMakePackageConfigHelpers)
find_package(Python 3.12 REQUIRED COMPONENTS Interpreter)

set(staged ${PROJECT_BINARY_DIR}/prefix)
install(CODE "file(LOCK [[${staged}.lock]])")  # two installations at once would share the folder
install(CODE "execute_process(COMMAND [[${Python_EXECUTABLE}]] [[${PROJECT_SOURCE_DIR}/scripts/prefix.py]]
                                      [[${PROJECT_BINARY_DIR}]] [[${staged}]] COMMAND_ERROR_IS_FATAL ANY)")
install(DIRECTORY ${staged}/ DESTINATION . USE_SOURCE_PERMISSIONS)

install(DIRECTORY include/kiln DESTINATION include)
# Off the usual path, so that they shadow no real ones.
install(DIRECTORY include/tensorrt DESTINATION include/kiln)

write_basic_package_version_file(kiln-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/kiln-config.cmake ${PROJECT_BINARY_DIR}/kiln-config-version.cmake DESTINATION lib/cmake/kiln)

configure_file(cmake/kiln.pc.in kiln.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/kiln.pc DESTINATION lib/pkgconfig)
