find_package(nlohmann_json CONFIG REQUIRED)

# The public library. Its users see include/ and nothing of src/.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(kiln SHARED ${sources})
add_library(kiln::kiln ALIAS kiln)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/layers/api)
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_BINARY_DIR}/layers/api/api SYMBOLIC)
target_include_directories(kiln PRIVATE ${PROJECT_BINARY_DIR}/layers/api PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(kiln PRIVATE kiln_core nlohmann_json::nlohmann_json INTERFACE $<LINK_ONLY:kiln_core>)

# The same under TensorRT's names.
add_library(kiln_tensorrt INTERFACE)
add_library(kiln::tensorrt ALIAS kiln_tensorrt)
target_include_directories(kiln_tensorrt INTERFACE ${PROJECT_SOURCE_DIR}/include/tensorrt)
target_link_libraries(kiln_tensorrt INTERFACE kiln)
