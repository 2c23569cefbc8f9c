find_package(dnnl CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/onednn/[^/]*$")
add_library(kiln_cpu MODULE ${sources})
kiln_expose_headers(kiln_cpu backends/cpu)
target_link_libraries(kiln_cpu PRIVATE kiln_core hwy::hwy hwy::hwy_contrib OpenMP::OpenMP_CXX)
set_target_properties(kiln_cpu PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_compile_options(kiln_cpu PRIVATE -fno-math-errno)
# A product that is fused with a sum must round as it does alone: coordinates and codes are rounded from these.
set_source_files_properties(simd/elementwise.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=off)

# On x86 the vector loops are compiled for AVX-512, AVX2 and SSE2; the variants between them gain nothing.
target_compile_definitions(kiln_cpu PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_AVX3_ZEN4|HWY_AVX3_SPR|HWY_AVX10_2|HWY_ALL_SVE)")

# The back end opens this when an engine first needs it.
add_library(kiln_onednn MODULE onednn/library.cpp)
kiln_expose_headers(kiln_onednn backends/cpu)
target_link_libraries(kiln_onednn PRIVATE kiln_core DNNL::dnnl)
set_target_properties(kiln_onednn PROPERTIES CXX_VISIBILITY_PRESET hidden)
add_dependencies(kiln_cpu kiln_onednn)
