find_package(CLI11 CONFIG REQUIRED)
find_package(fmt CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(formats REQUIRED IMPORTED_TARGET libexif libpng libturbojpeg miniz)

# What the commands share. Like them, it sees only the public interface.
file(GLOB sources CONFIGURE_DEPENDS common/*.cpp)
add_library(kiln_tools STATIC ${sources})
target_include_directories(kiln_tools PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(kiln_tools PUBLIC kiln::kiln fmt::fmt nlohmann_json::nlohmann_json
                                 PRIVATE PkgConfig::formats)

file(GLOB sources CONFIGURE_DEPENDS kiln/*.cpp)
add_executable(kiln_command ${sources})
set_target_properties(kiln_command PROPERTIES OUTPUT_NAME kiln)
target_compile_options(kiln_command PRIVATE -O0)  # it only parses and prints, and compiles twice as fast so
target_link_libraries(kiln_command PRIVATE kiln_tools CLI11::CLI11)
