# What the libraries export. No symbol of the C++ library, fmt or any other dependency is among it.
#
#   libkiln.so        what include/kiln declares
#   libkiln_core.so   that, and under the version KILN_PRIVATE what kiln's other libraries use
#   each module       its entry points
set(exports ${PROJECT_BINARY_DIR}/exports)
file(GLOB public_headers CONFIGURE_DEPENDS include/kiln/*.h)
add_custom_command(
  OUTPUT ${exports}/public.map ${exports}/core.map
  COMMAND ${CMAKE_COMMAND} "-DHEADERS=${public_headers}" -DFOLDER=${exports}
          -P ${CMAKE_CURRENT_LIST_DIR}/version_scripts.cmake
  DEPENDS ${public_headers} ${CMAKE_CURRENT_LIST_DIR}/version_scripts.cmake
  VERBATIM)
add_custom_target(version_scripts DEPENDS ${exports}/public.map ${exports}/core.map)
file(CONFIGURE OUTPUT ${exports}/module.map CONTENT "{ global: kiln_*; PyInit_*; local: *; };\n")

function(kiln_export script)
  foreach(target IN LISTS ARGN)
    target_link_options(${target} PRIVATE LINKER:--version-script=${exports}/${script})
    set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS ${exports}/${script})
    add_dependencies(${target} version_scripts)
  endforeach()
endfunction()

kiln_export(public.map kiln)
kiln_export(core.map kiln_core)
kiln_export(module.map kiln_onnx kiln_cpu kiln_onednn kiln_cuda kiln_vapoursynth ${python_modules})
