#include "common/samples.h"

#include <algorithm>

#include "common/messages.h"

namespace kiln::tools {
namespace {

namespace fs = std::filesystem;

/// Labels, notes and hidden files lie beside the samples, and are passed over.
std::vector<TensorFile> files_of(const TensorFile& request) {
  std::error_code ignored;
  if (!fs::is_directory(request.path, ignored)) return {request};
  std::vector<TensorFile> files;
  for (fs::recursive_directory_iterator entry(request.path), end; entry != end; ++entry) {
    if (entry->path().filename().string().starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (entry->is_regular_file() && is_tensor_file(entry->path())) {
      files.push_back({request.name, entry->path()});
    }
  }
  if (files.empty()) {
    throw Error(fmt::format("{} holds no samples", request.path.string()),
                "put .npy, .npz, .pb, .png, .jpg or .raw files there");
  }
  std::ranges::sort(files, {}, &TensorFile::path);
  return files;
}

}  // namespace

std::vector<std::vector<TensorFile>> list_samples(const std::vector<std::string>& requests,
                                                  const std::vector<PortInfo>& ports) {
  std::vector<std::vector<TensorFile>> columns, samples;
  for (const TensorFile& request : parse_requests(requests, ports, "input")) {
    if (columns.empty() || ports.size() > 1) columns.emplace_back();
    std::ranges::copy(files_of(request), std::back_inserter(columns.back()));
  }
  for (const auto& column : columns) samples.resize(std::max(samples.size(), column.size()));
  for (const auto& column : columns) {
    if (column.size() != 1 && column.size() != samples.size()) {
      fail("{} holds {} samples, but another folder holds {}", column[0].path.parent_path().string(),
           column.size(), samples.size());
    }
    for (std::size_t i = 0; i < samples.size(); ++i) samples[i].push_back(column[i % column.size()]);
  }
  return samples;
}

std::vector<Sample> read_samples(const std::vector<std::vector<TensorFile>>& samples,
                                 const std::vector<PortInfo>& ports, const PictureOptions& pictures) {
  std::vector<PortInfo> single = ports;  // the builder stacks pictures into batches
  for (PortInfo& port : single) {
    if (port.shape.size() == 4) port.shape[0] = 1;
  }
  PictureOptions options = pictures;
  std::vector<Sample> tensors;
  for (const std::vector<TensorFile>& files : samples) {
    const bool has_picture = std::ranges::any_of(files, is_picture_file, &TensorFile::path);
    Sample& sample = tensors.emplace_back();
    for (auto& [name, tensor] : read_tensors(files, has_picture ? single : ports, options))
      sample[name] = tensor;
    options.quiet = options.quiet || has_picture;
  }
  return tensors;
}

}  // namespace kiln::tools
