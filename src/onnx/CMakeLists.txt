find_package(Protobuf CONFIG REQUIRED)
find_package(ONNX CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(kiln_onnx MODULE ${sources})
target_link_libraries(kiln_onnx PRIVATE kiln_core ONNX::onnx_proto)
target_link_options(kiln_onnx PRIVATE LINKER:--as-needed)
