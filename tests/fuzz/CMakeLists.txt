# libFuzzer programs for kiln's readers; `make fuzz` builds and runs them. This is a project of its own, since
# libFuzzer needs Clang. It compiles only the readers, and takes the rest of kiln from a finished build.
cmake_minimum_required(VERSION 3.29)
project(kiln_fuzz CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(root ${PROJECT_SOURCE_DIR}/../..)
set(KILN_BUILD ${root}/build/default CACHE PATH "A finished build of kiln")

find_package(fmt CONFIG REQUIRED)
find_package(flatbuffers CONFIG REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(ONNX CONFIG REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(libraries REQUIRED IMPORTED_TARGET libxxhash miniz)

add_compile_options(-O1 -gline-tables-only -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all
                    -D_GLIBCXX_ASSERTIONS -w)
add_link_options(-fsanitize=fuzzer,address,undefined)
include_directories(${root}/include ${root}/src ${root}/tools ${KILN_BUILD}/src/generated)
link_libraries(${KILN_BUILD}/lib/libkiln.so ${KILN_BUILD}/lib/libkiln_core.so fmt::fmt PkgConfig::libraries)

function(kiln_readers name)
  list(TRANSFORM ARGN PREPEND ${root}/)
  add_library(${name} OBJECT ${ARGN})
endfunction()

kiln_readers(base_readers src/base/packing.cpp src/base/profile.cpp)
kiln_readers(text_readers src/ir/text_parser.cpp src/ir/text_scanner.cpp src/ir/dim.cpp src/ir/dim_atoms.cpp)
kiln_readers(engine_readers src/runtime/engine_file.cpp src/runtime/envelope.cpp src/network/serialize.cpp)
kiln_readers(onnx_readers src/onnx/importer.cpp src/onnx/tensors.cpp src/onnx/tensor_file.cpp)
kiln_readers(cache_readers src/base/sealed.cpp src/base/timing_cache.cpp src/compiler/disk_cache.cpp
             src/passes/calibration/cache.cpp)
kiln_readers(array_readers tools/common/npy.cpp)
kiln_readers(argument_readers tools/common/remote_host.cpp tools/common/routes.cpp tools/trtexec/flags.cpp
             tools/trtexec/grammar.cpp tools/trtexec/settings.cpp)
target_link_libraries(engine_readers PUBLIC flatbuffers::flatbuffers)
target_link_libraries(onnx_readers PUBLIC ONNX::onnx_proto protobuf::libprotobuf)
target_compile_definitions(onnx_readers PRIVATE NDEBUG)  # as protobuf itself was built

function(kiln_fuzzer name)
  add_executable(${name}_fuzzer ${name}.cpp)
  target_link_libraries(${name}_fuzzer PRIVATE base_readers ${ARGN} ${KILN_BUILD}/tools/libkiln_tools.a)
endfunction()

kiln_fuzzer(text text_readers)
kiln_fuzzer(engine engine_readers text_readers)
kiln_fuzzer(onnx onnx_readers text_readers)
kiln_fuzzer(caches cache_readers engine_readers)
kiln_fuzzer(arrays array_readers)
kiln_fuzzer(arguments argument_readers)
