#include "builder/kernel_store.h"

#include "base/sealed.h"
#include "compiler/tiling_contest.h"
#include "runtime/engine_file.h"

namespace kiln::builder {
namespace {

using compiler::TargetSection;

constexpr std::string_view kKind = "kernel cache";

void add_to(TargetSection& section, const TargetSection& other) {
  section.choices.insert(other.choices.begin(), other.choices.end());
  section.binaries.insert(other.binaries.begin(), other.binaries.end());
}

}  // namespace

void KernelStore::complete(TargetSection& section) const {
  const std::scoped_lock lock(mutex_);
  if (const auto found = sections_.find(section.target); found != sections_.end())
    add_to(section, found->second);
}

void KernelStore::add(const TargetSection& section) {
  const std::scoped_lock lock(mutex_);
  TargetSection& joined = sections_.try_emplace(section.target, section.target).first->second;
  add_to(joined, section);
  joined.choices.erase(compiler::kTilingChoice);  // it belongs to one engine, and to no region
}

void KernelStore::merge(std::string_view bytes) {
  if (bytes.empty()) return;
  for (const TargetSection& section : runtime::parse_sections(std::string(unsealed(kKind, bytes))))
    add(section);
}

std::string KernelStore::serialize() const {
  std::vector<TargetSection> sections;
  const std::scoped_lock lock(mutex_);
  for (const auto& [target, section] : sections_) sections.push_back(section);
  return sealed(kKind, runtime::serialize_sections(sections));
}

std::size_t KernelStore::size() const {
  const std::scoped_lock lock(mutex_);
  std::size_t count = 0;
  for (const auto& [target, section] : sections_) count += section.binaries.size();
  return count;
}

void KernelStore::clear() {
  const std::scoped_lock lock(mutex_);
  sections_.clear();
}

}  // namespace kiln::builder
