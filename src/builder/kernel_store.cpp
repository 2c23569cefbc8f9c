#include "builder/kernel_store.h"

#include "base/error.h"
#include "base/hash.h"
#include "runtime/engine_file.h"

namespace kiln::builder {
namespace {

using compiler::TargetSection;

// This line, then a line with the digest of the rest, then the sections.
constexpr std::string_view kHeading = "kiln kernel cache 1\n";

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
  add_to(sections_.try_emplace(section.target, section.target).first->second, section);
}

void KernelStore::merge(std::string_view bytes) {
  if (bytes.empty()) return;
  constexpr const char* kRemedy = "delete it; the next load makes a new one";
  if (!bytes.starts_with(kHeading))
    throw Error("this is not a kernel cache of this version of kiln", kRemedy);
  bytes.remove_prefix(kHeading.size());
  const std::size_t digest_end = bytes.find('\n');
  const std::string_view rest = bytes.substr(digest_end + 1);
  if (bytes.substr(0, digest_end) != digest(rest)) throw Error("the kernel cache is damaged", kRemedy);
  for (const TargetSection& section : runtime::parse_sections(std::string(rest))) add(section);
}

std::string KernelStore::serialize() const {
  std::vector<TargetSection> sections;
  const std::scoped_lock lock(mutex_);
  for (const auto& [target, section] : sections_) sections.push_back(section);
  const std::string rest = runtime::serialize_sections(sections);
  return fmt::format("{}{}\n{}", kHeading, digest(rest), rest);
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
