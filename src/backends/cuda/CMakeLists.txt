# Only CUDA's headers are needed: the driver and NVRTC are opened at run time.
find_path(KILN_CUDA_INCLUDE_DIR nvrtc.h PATH_SUFFIXES targets/x86_64-linux/include REQUIRED)

file(GLOB device_headers CONFIGURE_DEPENDS kernels/*.cuh)
list(APPEND device_headers ${PROJECT_SOURCE_DIR}/src/base/elements.h ${PROJECT_SOURCE_DIR}/src/ir/scalar_math.h
     ${PROJECT_SOURCE_DIR}/src/ir/box.h)
add_custom_command(
  OUTPUT embedded_headers.cpp
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}/src "-DFILES=${device_headers}"
          -DOUTPUT=embedded_headers.cpp -P ${CMAKE_CURRENT_SOURCE_DIR}/embed_headers.cmake
  DEPENDS ${device_headers} embed_headers.cmake
  VERBATIM)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX /helper/main.cpp$)
add_library(kiln_cuda MODULE ${sources} ${CMAKE_CURRENT_BINARY_DIR}/embedded_headers.cpp)
kiln_expose_headers(kiln_cuda backends/cuda)
target_include_directories(kiln_cuda SYSTEM PRIVATE ${KILN_CUDA_INCLUDE_DIR})
# With their headers, cuDNN and cuBLASLt compete in the tuner wherever they are installed.
foreach(header cudnn.h cublasLt.h)
  find_path(KILN_FOLDER_OF_${header} ${header} NO_DEFAULT_PATH PATHS ${KILN_NVIDIA_HEADERS}
            PATH_SUFFIXES include targets/x86_64-linux/include)
  if(KILN_FOLDER_OF_${header})
    target_include_directories(kiln_cuda SYSTEM PRIVATE ${KILN_FOLDER_OF_${header}})
  endif()
endforeach()
find_package(OpenMP REQUIRED COMPONENTS CXX)
target_link_libraries(kiln_cuda PRIVATE kiln_core OpenMP::OpenMP_CXX)
set_target_properties(kiln_cuda PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_link_options(kiln_cuda PRIVATE LINKER:--no-undefined)

add_executable(kiln_compile_helper helper/main.cpp)
target_link_libraries(kiln_compile_helper PRIVATE kiln_core)
set_target_properties(kiln_compile_helper PROPERTIES OUTPUT_NAME kiln-compile-helper
                                                     RUNTIME_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
add_dependencies(kiln_cuda kiln_compile_helper)
