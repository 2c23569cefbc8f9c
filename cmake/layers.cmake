# Gives `target` the headers of src/<folder>, and passes them on to whatever links it. Each folder is
# reached through an include root of its own, so including a layer that one does not use fails to compile.
function(kiln_expose_headers target folder)
  string(MAKE_C_IDENTIFIER ${folder} root_name)
  set(root ${PROJECT_BINARY_DIR}/layers/${root_name})
  cmake_path(GET folder PARENT_PATH parent)
  file(MAKE_DIRECTORY ${root}/${parent})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/src/${folder} ${root}/${folder} SYMBOLIC)
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${root}>)
endfunction()

# Compiles src/<name> into the core library. USES names the layers and libraries that it may include.
function(kiln_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" USES)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${name}/*.cpp)
  add_library(kiln_${name} OBJECT ${sources} ${PROJECT_SOURCE_DIR}/cmake/layers.cmake)
  set_target_properties(kiln_${name} PROPERTIES LINKER_LANGUAGE CXX)
  kiln_expose_headers(kiln_${name} ${name})
  target_link_libraries(kiln_${name} PUBLIC ${arg_USES})
  target_link_libraries(kiln_core PUBLIC kiln_${name})
endfunction()
