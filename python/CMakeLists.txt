find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.Module Development.SABIModule)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)
# Its CMake file has the environment's absolute path, with which a build by pip would miss in ccache.
find_path(KILN_DLPACK_INCLUDE_DIR dlpack/dlpack.h REQUIRED)
include_directories(SYSTEM ${KILN_DLPACK_INCLUDE_DIR})

# Each build tree has a package of its own: the extension, and links to the sources.
set(package ${CMAKE_CURRENT_BINARY_DIR}/kiln)
file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/kiln kiln/*.py kiln/*.pyi kiln/py.typed)
foreach(module IN LISTS modules)
  cmake_path(GET module PARENT_PATH folder)
  file(MAKE_DIRECTORY ${package}/${folder})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/kiln/${module} ${package}/${module} SYMBOLIC)
endforeach()

nanobind_add_module(kiln_python STABLE_ABI NB_SUPPRESS_WARNINGS NB_DOMAIN kiln native.cpp native_dlpack.cpp
                    native_host_call.cpp native_network.cpp native_quantization.cpp)
set_target_properties(kiln_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})
target_link_libraries(kiln_python PRIVATE kiln::kiln)
set(python_modules kiln_python)

# For the wheel: nanobind reaches the stable interface only from 3.12 on, so each older Python needs a module.
add_custom_target(older_python_modules)
get_target_property(sources kiln_python SOURCES)
foreach(minor 10 11)
  set(module kiln_python_3_${minor})
  add_library(${module} MODULE EXCLUDE_FROM_ALL ${sources} ${NB_DIR}/src/nb_combined.cpp)
  set_target_properties(${module} PROPERTIES
    PREFIX "" OUTPUT_NAME _native.cpython-3${minor}-x86_64-linux-gnu LIBRARY_OUTPUT_DIRECTORY older
    CXX_VISIBILITY_PRESET hidden EXPORT_COMPILE_COMMANDS OFF)
  target_include_directories(${module} SYSTEM PRIVATE ${NB_DIR}/include ${NB_DIR}/ext/robin_map/include
                             ${PROJECT_SOURCE_DIR}/.env/pythons/3.${minor}/include/python3.${minor})
  target_compile_definitions(${module} PRIVATE NB_DOMAIN=kiln NB_COMPACT_ASSERTIONS)
  target_compile_options(${module} PRIVATE -Os -fno-strict-aliasing -w)
  target_link_libraries(${module} PRIVATE kiln::kiln)
  add_dependencies(older_python_modules ${module})
  list(APPEND python_modules ${module})
endforeach()
set(python_modules ${python_modules} PARENT_SCOPE)

# What `kiln serve` runs its Python parts with.
file(GENERATE OUTPUT ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/python CONTENT "#!/bin/sh
export PYTHONPATH=\"${CMAKE_CURRENT_BINARY_DIR}\${PYTHONPATH:+:$PYTHONPATH}\"
exec \"${Python_EXECUTABLE}\" \"$@\"
" FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
