#include "backends/cuda/codegen/source.h"

#include <algorithm>
#include <cstdlib>
#include <map>

#include "backends/cuda/codegen/embedded_headers.h"
#include "backends/cuda/device/compiler_pool.h"
#include "base/file.h"
#include "base/hash.h"

namespace kiln::cuda {
namespace {

constexpr std::string_view kKernelFolder = "backends/cuda/kernels/";
constexpr std::string_view kProgramSupport = "program.cuh";

void collect_includes(std::string_view name, std::map<std::string_view, std::string_view>& texts) {
  const auto header = std::ranges::find(embedded_headers(), name, &EmbeddedHeader::name);
  ensure(header != embedded_headers().end(), "a kernel includes {}, which is not embedded", name);
  const std::string_view text = header->text;
  if (!texts.emplace(name, text).second) return;
  constexpr std::string_view kDirective = "#include \"";
  for (std::size_t at = text.find(kDirective); at != std::string_view::npos; at = text.find(kDirective, at)) {
    at += kDirective.size();
    collect_includes(text.substr(at, text.find('"', at) - at), texts);
  }
}

/// Of a file in kernels/ and all that it includes.
const std::string& digest_with_includes(std::string_view header) {
  static const auto kDigests = [] {
    std::map<std::string, std::string> digests;
    for (const EmbeddedHeader& root : embedded_headers()) {
      std::map<std::string_view, std::string_view> texts;
      collect_includes(root.name, texts);
      std::string parts;
      for (const auto& [name, text] : texts) parts += digest(text);
      digests[root.name] = digest(parts);
    }
    return digests;
  }();
  const auto found = kDigests.find(fmt::format("{}{}", kKernelFolder, header));
  ensure(found != kDigests.end(), "there is no kernel file {}", header);
  return found->second;
}

Unit unit_of(const KernelCall& call, const Target& target, bool checks_overflow) {
  std::string text = checks_overflow ? "" : "#define KILN_UNCHECKED\n";
  text += fmt::format("#include \"{0}{1}\"\n#include \"{0}{2}\"\n\nnamespace kiln::device {{\n\n",
                      kKernelFolder, kProgramSupport, call.header);
  std::vector<std::string> types;
  for (const std::string& body : call.types) {
    types.push_back(fmt::format("Generated{}", types.size()));
    text += fmt::format("struct {} {{\n{}}};\n\n", types.back(), body);
    types.back().insert(0, "kiln::device::");
  }
  std::string kernel = fmt::format("kiln::device::{}<{}>", call.function, fmt::join(types, ", "));
  std::vector<int> sizes;
  for (const Argument& argument : call.arguments) sizes.push_back(argument.bytes);
  text +=
      fmt::format("static_assert(kTakesBytes<decltype({}), {}>);\n\n}}\n", kernel, fmt::join(sizes, ", "));
  return {std::move(text), std::move(kernel), target.compiler_name()};
}

std::string compile_and_dump(CompilerPool& pool, const Unit& unit, const std::string& stem) {
  const char* folder = std::getenv("KILN_DUMP");
  if (!folder || *folder == 0) return pool.compile(unit);
  std::filesystem::create_directories(folder);
  std::filesystem::path path = std::filesystem::path(folder) / stem;
  write_file(path.replace_extension("cu"), unit.text);
  std::string binary = pool.compile(unit);
  write_file(path.replace_extension(unit.is_ptx() ? "ptx" : "cubin"), Binary::of(binary).image);
  return binary;
}

}  // namespace

CodeSource source_of(const KernelCall& call, const Target& target, bool checks_overflow) {
  Unit unit = unit_of(call, target, checks_overflow);
  std::string key = digest(fmt::format("{} {} {} {}", unit.settings(), digest_with_includes(kProgramSupport),
                                       digest_with_includes(call.header), unit.text));
  std::string stem = fmt::format("{}-{:.8}", call.function, key);
  return {std::move(key), [pool = CompilerPool::shared(), unit = std::move(unit), stem = std::move(stem)] {
            return compile_and_dump(*pool, unit, stem);
          }};
}

}  // namespace kiln::cuda
