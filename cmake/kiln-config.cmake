# What find_package(kiln) reads in an installed prefix.
if(TARGET kiln::kiln)
  return()
endif()
get_filename_component(_kiln_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

# The C++ library is named because the compiler's own may be too old for kiln.
add_library(kiln::kiln SHARED IMPORTED)
set_target_properties(kiln::kiln PROPERTIES
  IMPORTED_LOCATION "${_kiln_prefix}/lib/kiln/lib/libkiln.so"
  INTERFACE_INCLUDE_DIRECTORIES "${_kiln_prefix}/include"
  INTERFACE_COMPILE_FEATURES cxx_std_20
  INTERFACE_LINK_LIBRARIES "${_kiln_prefix}/lib/kiln/lib/libkiln_core.so;${_kiln_prefix}/lib/kiln/lib/libstdc++.so.6")

add_library(kiln::tensorrt INTERFACE IMPORTED)
set_target_properties(kiln::tensorrt PROPERTIES
  INTERFACE_INCLUDE_DIRECTORIES "${_kiln_prefix}/include/kiln/tensorrt"
  INTERFACE_LINK_LIBRARIES kiln::kiln)

unset(_kiln_prefix)
