cmake_minimum_required(VERSION 3.29)
project(kiln VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_compile_options(-Wall -Wextra -Werror -Wno-missing-field-initializers -Wno-sign-compare
                    -fno-semantic-interposition)

option(KILN_BUILD_PYTHON "Build the Python module" ON)
option(KILN_BUILD_TESTS "Build the C++ tests" ON)

include(cmake/layers.cmake)

add_subdirectory(src)
add_subdirectory(src/api)
add_subdirectory(tools)
add_subdirectory(integrations)
if(KILN_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(KILN_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
  add_subdirectory(bench)
endif()

# What a wheel or an installed prefix holds.
add_custom_target(packaged)
add_dependencies(packaged kiln_command trtexec_command kiln_onnx kiln_cpu kiln_cuda kiln_vs_kiln kiln_vs_trt)
if(KILN_BUILD_PYTHON)
  add_dependencies(packaged kiln_python)
endif()

# All but the tests.
add_custom_target(product)
add_dependencies(product packaged integrations)

include(cmake/exports.cmake)
include(cmake/install.cmake)
include(cmake/sanitizers.cmake)
