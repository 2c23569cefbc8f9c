// What an engine file holds. docs/engine-file.md describes the bytes.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/device.h"
#include "compiler/target_section.h"
#include "ir/graph.h"
#include "kiln/profile.h"

namespace kiln::runtime {

/// A network that can be lowered only once its inputs are known, or that is kept for refitting. A file holds
/// it instead of the graph. Only the builder can read it.
struct DeferredNetwork {
  std::string bytes;
  std::vector<Tensor> tensors;
};

struct EngineContents {
  std::string name;
  GraphPtr graph;  ///< the portable graph; null if the network is deferred
  DeferredNetwork deferred;
  std::vector<Profile> profiles;
  /// How it was built: "precision", "level" and so on.
  std::map<std::string, std::string> settings;
  compiler::Knobs knobs;
  std::vector<compiler::TargetSection> sections;
};

/// Equal contents give equal bytes.
void write_engine_file(const EngineContents& contents, const std::filesystem::path& path);
Tensor serialize_engine(const EngineContents& contents);

/// The weights share the memory of `bytes`, which must be aligned as a new Tensor is. Throws an Error that
/// starts with `source` and tells a damaged, a truncated, a newer and a foreign file apart.
EngineContents parse_engine(const Tensor& bytes, std::string_view source);

/// Target sections alone, without a checksum. Parsing throws Error if they are malformed.
std::string serialize_sections(const std::vector<compiler::TargetSection>& sections);
std::vector<compiler::TargetSection> parse_sections(const std::string& bytes);

/// Whether the bytes start as an engine file does.
bool looks_like_engine(std::string_view bytes);

}  // namespace kiln::runtime
