find_package(GTest CONFIG REQUIRED)
find_package(flatbuffers CONFIG REQUIRED)

# One program for each folder of C++ tests: tests/<name>/*.cpp becomes <name>_tests.
file(GLOB test_sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*_test.cpp)
list(TRANSFORM test_sources REPLACE "/.*" "" OUTPUT_VARIABLE suites)
list(REMOVE_DUPLICATES suites)

add_compile_options(-O0)  # optimising assertions only costs build time
file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(kiln_test_support STATIC ${support_sources} CMakeLists.txt)
set_target_properties(kiln_test_support PROPERTIES LINKER_LANGUAGE CXX)
target_include_directories(kiln_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(kiln_test_support PUBLIC kiln_core GTest::gmock)

foreach(suite IN LISTS suites)
  file(GLOB sources CONFIGURE_DEPENDS ${suite}/*.cpp)
  add_executable(${suite}_tests ${sources})
  target_link_libraries(${suite}_tests PRIVATE kiln_test_support GTest::gmock_main)
  add_test(NAME ${suite} COMMAND ${suite}_tests)
endforeach()

target_compile_definitions(network_tests PRIVATE KILN_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(builder_tests PRIVATE flatbuffers::flatbuffers)

# Most processors lack AVX-512, and the vector loops differ with the width.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  foreach(isa avx2 sse2)
    add_test(NAME cpu_${isa} COMMAND cpu_tests)
    set_tests_properties(cpu_${isa} PROPERTIES ENVIRONMENT KILN_CPU_ISA=${isa})
  endforeach()
  # oneDNN's own variables must not change results.
  add_test(NAME cpu_onednn_variables COMMAND cpu_tests --gtest_filter=*SumsOfBytes:*Onednn*)
  set_tests_properties(cpu_onednn_variables PROPERTIES
    ENVIRONMENT "ONEDNN_MAX_CPU_ISA=AVX2;ONEDNN_DEFAULT_FPMATH_MODE=BF16")
endif()

# The Python tests give this program a model.
add_executable(c_program api/c_program.c)
target_link_libraries(c_program PRIVATE kiln::kiln)
target_link_libraries(api_tests PRIVATE kiln::tensorrt)

add_library(nvtx_recorder MODULE api/nvtx_recorder.c)
target_include_directories(nvtx_recorder SYSTEM PRIVATE ${KILN_NVTX_INCLUDE_DIR})
