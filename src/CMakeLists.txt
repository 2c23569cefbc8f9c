find_package(fmt CONFIG REQUIRED)
find_package(flatbuffers CONFIG REQUIRED)
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

# The private library that the public one and the loadable modules share.
add_library(kiln_core SHARED)

kiln_layer(base USES fmt::fmt PkgConfig::xxhash Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(kiln_base PUBLIC ${PROJECT_SOURCE_DIR}/include)
set_source_files_properties(base/version.cpp PROPERTIES COMPILE_DEFINITIONS KILN_VERSION="${PROJECT_VERSION}")

kiln_layer(ir USES kiln_base)

kiln_layer(reference USES kiln_ir)

kiln_layer(network USES kiln_reference flatbuffers::flatbuffers)

kiln_layer(passes USES kiln_reference)

kiln_layer(compiler USES kiln_passes)

kiln_layer(runtime USES kiln_compiler)
find_path(KILN_NVTX_INCLUDE_DIR nvtx3/nvToolsExt.h PATH_SUFFIXES targets/x86_64-linux/include REQUIRED)
set_source_files_properties(runtime/nvtx_range.cpp PROPERTIES COMPILE_OPTIONS "-isystem;${KILN_NVTX_INCLUDE_DIR}")
add_custom_command(OUTPUT generated/engine_file_generated.h
  COMMAND flatbuffers::flatc --cpp --cpp-std c++17 -o generated ${CMAKE_CURRENT_SOURCE_DIR}/runtime/engine_file.fbs
  DEPENDS runtime/engine_file.fbs)
target_sources(kiln_runtime PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated/engine_file_generated.h)
target_include_directories(kiln_runtime SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)

kiln_layer(builder USES kiln_network kiln_runtime)

add_subdirectory(onnx)
add_subdirectory(backends/cpu)
add_subdirectory(backends/cuda)
