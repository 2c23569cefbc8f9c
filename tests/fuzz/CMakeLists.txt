# libFuzzer programs for kiln's readers; `make fuzz` builds and runs them. This is a project of its own, since
# libFuzzer needs Clang. It compiles the readers and what they feed, and takes the rest of kiln from a finished build.
cmake_minimum_required(VERSION 3.29)
project(kiln_fuzz CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../../)
set(KILN_BUILD ${root}build/default CACHE PATH "A finished build of kiln")

find_package(fmt CONFIG REQUIRED)
find_package(flatbuffers CONFIG REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(ONNX CONFIG REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(libraries REQUIRED IMPORTED_TARGET libxxhash miniz)

add_compile_options(-O1 -gline-tables-only -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all
                    -D_GLIBCXX_ASSERTIONS -w)
add_link_options(-fsanitize=address,undefined)
include_directories(${root}include ${root}src ${root}tools ${KILN_BUILD}/src/generated)
link_libraries(fmt::fmt PkgConfig::libraries)

# The core library again, with these sources instrumented. The other libraries load it in place of their own.
set(instrumented "^(base|ir|reference|network)/|^runtime/(engine|envelope|input_shapes)|^builder/(build|deferred|settings_record|kernel_store)\\.|^compiler/disk_cache|^passes/calibration/cache")
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${root}src ${root}src/*.cpp)
list(FILTER sources EXCLUDE REGEX "^(api|backends|onnx)/")
add_library(kiln_core SHARED)
foreach(source ${sources})
  string(REGEX MATCH "^[a-z]+" layer ${source})
  if(source MATCHES ${instrumented} AND NOT source STREQUAL base/version.cpp)
    target_sources(kiln_core PRIVATE ${root}src/${source})
  else()
    target_sources(kiln_core PRIVATE ${KILN_BUILD}/src/CMakeFiles/kiln_${layer}.dir/${source}.o)
  endif()
endforeach()
target_precompile_headers(kiln_core PRIVATE <algorithm> <filesystem> <functional> <map> <ranges> <fmt/ranges.h>)
target_link_libraries(kiln_core PRIVATE flatbuffers::flatbuffers ${CMAKE_DL_LIBS})
foreach(module libkiln_cpu.so libkiln_onednn.so)
  file(CREATE_LINK ${KILN_BUILD}/lib/${module} ${PROJECT_BINARY_DIR}/${module} SYMBOLIC)
endforeach()

# The other arguments are the sources, outside the core library, that it instruments.
function(kiln_fuzzer name)
  list(TRANSFORM ARGN PREPEND ${root})
  add_executable(${name}_fuzzer ${name}.cpp ${ARGN})
  target_link_options(${name}_fuzzer PRIVATE -fsanitize=fuzzer)
  target_link_libraries(${name}_fuzzer PRIVATE kiln_core ${KILN_BUILD}/tools/libkiln_tools.a
                                               ${KILN_BUILD}/lib/libkiln.so)
endfunction()

kiln_fuzzer(text)
kiln_fuzzer(engine)
kiln_fuzzer(caches)
kiln_fuzzer(arrays tools/common/npy.cpp)
kiln_fuzzer(arguments tools/common/remote_host.cpp tools/common/routes.cpp tools/trtexec/flags.cpp
            tools/trtexec/grammar.cpp tools/trtexec/log.cpp tools/trtexec/settings.cpp tools/trtexec/shapes.cpp)
kiln_fuzzer(onnx src/onnx/importer.cpp src/onnx/tensors.cpp tests/fuzz/onnx_mutator.cpp)
target_link_libraries(onnx_fuzzer PRIVATE ONNX::onnx_proto protobuf::libprotobuf)
target_compile_definitions(onnx_fuzzer PRIVATE NDEBUG)  # as protobuf itself was built
