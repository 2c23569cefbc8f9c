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

file(READ common/page.html page)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS common/page.html)
file(CONFIGURE OUTPUT page.inc CONTENT "R\"page(@page@)page\"" @ONLY)
target_include_directories(kiln_tools PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

foreach(name kiln trtexec)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.cpp)
  add_executable(${name}_command ${sources})
  set_target_properties(${name}_command PROPERTIES OUTPUT_NAME ${name})
  target_compile_options(${name}_command PRIVATE -O0)  # it only parses and prints, and compiles twice as fast so
  target_link_libraries(${name}_command PRIVATE kiln_tools)
endforeach()
target_link_libraries(kiln_command PRIVATE CLI11::CLI11)
target_link_libraries(trtexec_command PRIVATE kiln_frames)  # for page-locked memory
