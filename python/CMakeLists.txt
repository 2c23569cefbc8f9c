find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.Module Development.SABIModule)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)
find_package(dlpack CONFIG REQUIRED)

# Each build tree has a package of its own: the extension, and links to the sources.
set(package ${CMAKE_CURRENT_BINARY_DIR}/kiln)
file(MAKE_DIRECTORY ${package})
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/kiln kiln/*.py kiln/*.pyi kiln/py.typed)
foreach(module IN LISTS modules)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/kiln/${module} ${package}/${module} SYMBOLIC)
endforeach()

nanobind_add_module(kiln_python STABLE_ABI NB_SUPPRESS_WARNINGS NB_DOMAIN kiln native.cpp native_call.cpp native_network.cpp)
set_target_properties(kiln_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})
target_link_libraries(kiln_python PRIVATE kiln::kiln dlpack::dlpack)
