// Other libraries' arrays, through DLPack.
#include <dlpack/dlpack.h>

#include <algorithm>

#include "bindings.h"

namespace kiln::python {
namespace {

/// CUDA has two numbers for its default stream.
bool is_same_stream(std::uintptr_t a, std::uintptr_t b) { return a == b || (a <= 1 && b <= 1); }

bool is_dense(const DLTensor& array) {
  if (std::count(array.shape, array.shape + array.ndim, 0) > 0) return true;
  std::int64_t expected = 1;
  for (int axis = array.ndim - 1; array.strides && axis >= 0; expected *= array.shape[axis--]) {
    if (array.shape[axis] > 1 && array.strides[axis] != expected) return false;
  }
  return true;
}

void* data_of(const DLTensor& array) { return static_cast<char*>(array.data) + array.byte_offset; }

/// What an array's `__dlpack__` gives. The capsule stays unconsumed, so it runs the deleter when it dies.
class ForeignArray {
 public:
  /// The producer orders its pending work before whatever follows on `stream`.
  ForeignArray(nb::handle array, std::optional<std::uintptr_t> stream) : capsule_(capsule_of(array, stream)) {
    constexpr const char* kVersioned = "dltensor_versioned";
    const bool versioned = PyCapsule_IsValid(capsule_.ptr(), kVersioned) != 0;
    const void* held = PyCapsule_GetPointer(capsule_.ptr(), versioned ? kVersioned : "dltensor");
    if (!held) throw nb::python_error();
    if (!versioned) {
      view_ = &static_cast<const DLManagedTensor*>(held)->dl_tensor;
      return;
    }
    const auto* managed = static_cast<const DLManagedTensorVersioned*>(held);
    if (managed->version.major != DLPACK_MAJOR_VERSION) {
      PyErr_SetString(PyExc_BufferError, "its version of DLPack is unknown to kiln");
      throw nb::python_error();
    }
    view_ = &managed->dl_tensor;
    flags_ = managed->flags;
  }

  const DLTensor& view() const { return *view_; }
  bool is_read_only() const { return (flags_ & DLPACK_FLAG_BITMASK_READ_ONLY) != 0; }
  bool is_copy() const { return (flags_ & DLPACK_FLAG_BITMASK_IS_COPIED) != 0; }

 private:
  static nb::object capsule_of(nb::handle array, std::optional<std::uintptr_t> stream) {
    const nb::object share = array.attr("__dlpack__");
    try {
      return share(nb::arg("stream") = stream,
                   nb::arg("max_version") = nb::make_tuple(DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION));
    } catch (const nb::python_error& refusal) {
      if (!refusal.matches(PyExc_TypeError)) throw;
    }
    return share(nb::arg("stream") = stream);  // a producer from before DLPack 1.0
  }

  nb::object capsule_;
  const DLTensor* view_ = nullptr;
  std::uint64_t flags_ = 0;
};

/// Starts a run on arrays that need no conversion, with no Python executed for each array. It only ever
/// declines what is unusual or wrong. The general path then converts it, or says what is wrong.
class DirectCall {
 public:
  /// `types` has an entry for each input and then each output.
  DirectCall(Context& context, const std::vector<std::optional<DlpackType>>& types)
      : context_(context),
        device_{context.engine().device().is_gpu() ? kDLCUDA : kDLCPU, context.engine().device().index()},
        usable_(!context.engine().is_deferred()) {
    auto type = types.begin();
    const auto add = [&](const std::vector<PortInfo>& infos, std::vector<Port>& ports) {
      for (const PortInfo& info : infos) {
        usable_ = usable_ && type->has_value() && !info.data_dependent;
        ports.push_back({info.name,
                         nb::str(info.name.data(), info.name.size()),
                         (type++)->value_or(DlpackType()),
                         {info.dtype},
                         &ports == &outputs_});
      }
    };
    add(context.engine().inputs(), inputs_);
    add(context.engine().outputs(), outputs_);
  }

  bool enqueue(nb::handle inputs, nb::handle outputs, std::optional<std::uintptr_t> stream) {
    if (!usable_ || !read_all(inputs, inputs_, stream) || !read_all(outputs, outputs_, stream)) return false;
    for (const Port& port : inputs_) context_.set_input(port.name, port.tensor);
    for (const Port& port : outputs_) {
      if (context_.output_shape(port.name) != port.tensor.shape) return false;
      context_.set_output(port.name, port.tensor);
    }
    const GilReleased release;
    context_.enqueue();
    return true;
  }

 private:
  struct Port {
    std::string name;
    nb::str key;
    DlpackType type;
    DeviceTensor tensor;
    bool is_output;
  };

  bool read_all(nb::handle arrays, std::vector<Port>& ports, std::optional<std::uintptr_t> stream) {
    if (!PyDict_CheckExact(arrays.ptr()) || PyDict_Size(arrays.ptr()) != std::ssize(ports)) return false;
    return std::ranges::all_of(ports, [&](Port& port) {
      const nb::object array = nb::borrow(PyDict_GetItem(arrays.ptr(), port.key.ptr()));
      return array && (read_from_table(array, port, stream) || read_from_capsule(array, port, stream));
    });
  }

  /// DLPack's table of C functions orders nothing, so it serves only on the producer's own stream.
  bool read_from_table(nb::handle array, Port& port, std::optional<std::uintptr_t> stream) {
    const DLPackExchangeAPI* table = table_of(array.type());
    if (!table) return false;
    DLTensor view{};
    void* producer_stream = nullptr;
    if (table->dltensor_from_py_object_no_sync(array.ptr(), &view) != 0 ||
        (stream && view.device.device_type == kDLCUDA &&
         table->current_work_stream(kDLCUDA, view.device.device_id, &producer_stream) != 0)) {
      PyErr_Clear();
      return false;
    }
    return is_same_stream(reinterpret_cast<std::uintptr_t>(producer_stream), stream.value_or(0)) &&
           take(view, port);
  }

  /// The array keeps its own memory alive, so the capsule need not be kept.
  bool read_from_capsule(nb::handle array, Port& port, std::optional<std::uintptr_t> stream) const {
    try {
      const ForeignArray shared(array, stream);
      return !shared.is_copy() && !(port.is_output && shared.is_read_only()) && take(shared.view(), port);
    } catch (const nb::python_error& refusal) {
      if (!refusal.matches(PyExc_Exception)) throw;
      return false;
    }
  }

  bool take(const DLTensor& array, Port& port) const {
    void* data = data_of(array);
    if (array.device.device_type != device_.device_type || array.device.device_id != device_.device_id ||
        DlpackType(array.dtype.code, array.dtype.bits) != port.type || array.dtype.lanes != 1 ||
        !is_dense(array) || reinterpret_cast<std::uintptr_t>(data) % bytes_of(port.tensor.dtype) != 0) {
      return false;
    }
    port.tensor.shape.assign(array.shape, array.shape + array.ndim);
    port.tensor.data = data;
    return true;
  }

  const DLPackExchangeAPI* table_of(nb::handle type) {
    if (type.is(last_type_)) return last_table_;
    last_type_ = nb::borrow(type);
    constexpr const char* kName = "dlpack_exchange_api";
    const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
    const auto* table = static_cast<const DLPackExchangeAPI*>(
        PyCapsule_IsValid(capsule.ptr(), kName) ? PyCapsule_GetPointer(capsule.ptr(), kName) : nullptr);
    const bool suits = table && table->header.version.major == DLPACK_MAJOR_VERSION &&
                       table->dltensor_from_py_object_no_sync;
    return last_table_ = suits ? table : nullptr;
  }

  Context& context_;
  DLDevice device_;
  bool usable_;
  std::vector<Port> inputs_, outputs_;
  nb::object last_type_;
  const DLPackExchangeAPI* last_table_ = nullptr;
};

}  // namespace

void bind_dlpack(nb::module_& m) {
  const auto viewing = [](auto part) {
    return [part](const ForeignArray& array) { return part(array.view()); };
  };
  nb::class_<ForeignArray>(m, "ForeignArray")
      .def(nb::init<nb::handle, std::optional<std::uintptr_t>>(), nb::arg("array"), nb::arg("stream").none())
      .def_prop_ro("is_read_only", &ForeignArray::is_read_only)
      .def_prop_ro("is_copy", &ForeignArray::is_copy)
      .def_prop_ro("is_dense", viewing(is_dense))
      .def_prop_ro("address",
                   viewing([](const DLTensor& x) { return reinterpret_cast<std::uintptr_t>(data_of(x)); }))
      .def_prop_ro("device_type",
                   viewing([](const DLTensor& x) { return static_cast<int>(x.device.device_type); }))
      .def_prop_ro("type", viewing([](const DLTensor& x) { return DlpackType(x.dtype.code, x.dtype.bits); }))
      .def_prop_ro("lanes", viewing([](const DLTensor& x) { return x.dtype.lanes; }))
      .def_prop_ro("shape", viewing([](const DLTensor& x) { return Extents(x.shape, x.shape + x.ndim); }))
      .def_prop_ro("strides", viewing([](const DLTensor& x) {
                     return Extents(x.strides, x.strides + (x.strides ? x.ndim : 0));
                   }));
  nb::class_<DirectCall>(m, "DirectCall")
      .def(nb::init<Context&, const std::vector<std::optional<DlpackType>>&>(), nb::keep_alive<1, 2>())
      .def("enqueue", &DirectCall::enqueue, nb::arg("inputs").none(), nb::arg("outputs").none(),
           nb::arg("stream").none());
}

}  // namespace kiln::python
