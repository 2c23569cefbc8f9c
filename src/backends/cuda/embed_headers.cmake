# Writes OUTPUT, a source file that holds the text of FILES under their paths relative to ROOT.
set(entries "")
foreach(path IN LISTS FILES)
  file(READ ${path} text)
  cmake_path(RELATIVE_PATH path BASE_DIRECTORY ${ROOT} OUTPUT_VARIABLE name)
  string(APPEND entries "{\"${name}\", R\"embedded(${text})embedded\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"backends/cuda/codegen/embedded_headers.h\"
std::span<const kiln::cuda::EmbeddedHeader> kiln::cuda::embedded_headers() {
static constexpr EmbeddedHeader kHeaders[] = {\n${entries}};
return kHeaders;
}
")
