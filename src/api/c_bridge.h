// What the functions of the C interface share: their handles, and the way of arguments and errors across.
#pragma once

#include <cstdlib>
#include <cstring>

#include "base/error.h"
#include "kiln/c.h"
#include "kiln/kiln.h"

struct kiln_network {
  kiln::Network value;
};

struct kiln_config {
  kiln::BuilderConfig value;
};

struct kiln_engine {
  kiln::Engine value;
  std::string device;
  std::vector<kiln_tensor> inputs, outputs;
};

struct kiln_context {
  kiln::Context value;
  std::vector<kiln::NamedTensor> results;
  std::vector<kiln_tensor> result_views;
  kiln::Extents output_shape;
};

namespace kiln::c {

inline thread_local std::string last_error;

class NullArgument : public Error {
 public:
  NullArgument() : Error("a pointer argument is NULL") {}
};

template <class T>
T* present(T* pointer) {
  if (pointer == nullptr) throw NullArgument();
  return pointer;
}

inline kiln_status failed(kiln_status status, const std::exception& error) {
  last_error = error.what();
  return status;
}

// No exception may cross into C.
template <class Work>
kiln_status guarded(const Work& work) noexcept {
  try {
    work();
    return KILN_OK;
  } catch (const NullArgument& error) {
    return failed(KILN_NULL_ARGUMENT, error);
  } catch (const Cancelled& error) {
    return failed(KILN_CANCELLED, error);
  } catch (const InternalError& error) {
    return failed(KILN_INTERNAL_ERROR, error);
  } catch (const std::exception& error) {
    return failed(KILN_ERROR, error);
  }
}

// The handle is null after a failure.
template <class Handle, class Make>
kiln_status create(Handle** handle, const Make& make) {
  return guarded([&] {
    *present(handle) = nullptr;
    *handle = new Handle(make());
  });
}

inline bool is_dtype(kiln_dtype dtype) { return static_cast<unsigned>(dtype) <= KILN_F64; }

inline DType from_c(kiln_dtype dtype) {
  require(is_dtype(dtype), "{} is not an element type", static_cast<int>(dtype));
  return static_cast<DType>(dtype);
}

inline Extents extents_of(const std::int64_t* sizes, std::size_t rank) {
  return rank == 0 ? Extents{} : Extents(present(sizes), sizes + rank);
}

inline DeviceTensor from_c(const kiln_tensor& tensor) {
  DeviceTensor result{from_c(tensor.dtype), extents_of(tensor.shape, tensor.rank), tensor.data};
  if (result.bytes() > 0) present(result.data);
  return result;
}

/// Host tensors by name, which the caller keeps alive.
inline Inputs borrowed(const kiln_tensor* tensors, std::size_t count) {
  Inputs given;
  for (std::size_t i = 0; i < count; ++i) {
    const DeviceTensor tensor = from_c(present(tensors)[i]);
    const Tensor view(tensor.dtype, tensor.shape, {std::shared_ptr<void>(), tensor.data});
    require(given.emplace(present(tensors[i].name), view).second, "'{}' is given twice", tensors[i].name);
  }
  return given;
}

inline kiln_tensor to_c(const std::string& name, DType dtype, const Extents& shape, void* data = nullptr) {
  return {name.c_str(), static_cast<kiln_dtype>(dtype), shape.size(), shape.data(), data};
}

inline void hand_out(const std::vector<kiln_tensor>& tensors, const kiln_tensor** first, std::size_t* count) {
  *present(first) = tensors.data();
  *present(count) = tensors.size();
}

inline void* malloc_copy(const void* data, std::size_t size) {
  void* copy = std::malloc(size);
  require(copy != nullptr, "there is no memory for {} bytes", size);
  return std::memcpy(copy, data, size);
}

inline void hand_out(std::string_view file, void** bytes, std::size_t* size) {
  present(bytes);
  *present(size) = file.size();
  *bytes = malloc_copy(file.data(), file.size());
}

inline std::string_view text_of(const void* bytes, std::size_t size) {
  return {static_cast<const char*>(present(bytes)), size};
}

}  // namespace kiln::c
