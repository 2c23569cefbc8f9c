// Reading a large file where the system caches it, for a reader that makes copies of its own anyway.
#pragma once

#include <filesystem>

#include "kiln/tensor.h"

namespace kiln {

/// As read_file(), but the bytes of a large file are read-only, take no memory of the process's own, and
/// change if the file is overwritten in place. So whoever reads them later first calls require_intact().
Tensor map_file(const std::filesystem::path& path);

// These take any tensor, and do nothing unless it shares the storage of such bytes.

bool is_mapped(const Tensor& tensor);
/// Throws an Error if the file has changed.
void require_intact(const Tensor& tensor);
/// Checks that too, and takes the tensor's pages out of the process's memory until they are read again.
void finish_reading(const Tensor& tensor);
/// The same elements, independent of the file.
Tensor detached(const Tensor& tensor);

}  // namespace kiln
