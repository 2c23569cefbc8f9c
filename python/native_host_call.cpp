// A whole run on NumPy arrays that need no conversion, with no Python executed for each array.
#include <list>

#include "bindings.h"

namespace kiln::python {
namespace {

/// Holds an array's memory in place. Its address is null unless that is row-major.
class HeldArray {
 public:
  explicit HeldArray(nb::handle array) {
    if (PyObject_GetBuffer(array.ptr(), &view_, PyBUF_C_CONTIGUOUS) == 0) return;
    PyErr_Clear();
    view_ = {};
  }
  ~HeldArray() { PyBuffer_Release(&view_); }
  HeldArray(const HeldArray&) = delete;
  HeldArray& operator=(const HeldArray&) = delete;

  bool is_usable() const {
    return view_.buf && reinterpret_cast<std::uintptr_t>(view_.buf) % view_.itemsize == 0;
  }
  Tensor as(DType dtype) const {
    return {dtype, Extents(view_.shape, view_.shape + view_.ndim), {std::shared_ptr<void>(), view_.buf}};
  }

 private:
  Py_buffer view_{};
};

/// It only ever declines what is unusual or wrong. The general path then converts it, or says what is wrong.
class HostCall {
 public:
  /// `types` has NumPy's type for each input and then each output, or None if NumPy lacks it.
  HostCall(Context& context, const std::vector<nb::object>& types)
      : context_(context), usable_(!context.engine().is_deferred()) {
    auto type = types.begin();
    const auto add = [&](const std::vector<PortInfo>& infos, std::vector<Port>& ports) {
      for (const PortInfo& info : infos) {
        usable_ = usable_ && !type->is_none() && !info.sequence && !info.optional;
        ports.push_back({info.name, nb::str(info.name.data(), info.name.size()), info.dtype, *type++});
      }
    };
    add(context.engine().inputs(), inputs_);
    add(context.engine().outputs(), outputs_);
  }

  /// The outputs by name, or None.
  nb::object run(nb::handle arrays) {
    if (!usable_ || !PyDict_CheckExact(arrays.ptr()) || PyDict_Size(arrays.ptr()) != std::ssize(inputs_))
      return nb::none();
    std::list<HeldArray> held;
    Inputs inputs;
    for (const Port& port : inputs_) {
      const nb::handle array = PyDict_GetItem(arrays.ptr(), port.key.ptr());
      if (!array || !array.type().is(ndarray_) || !nb::getattr(array, dtype_name_).is(port.numpy_type) ||
          !held.emplace_back(array).is_usable())
        return nb::none();
      inputs.emplace(port.name, held.back().as(port.dtype));
    }
    std::vector<NamedTensor> outputs;
    {
      const GilReleased release;
      outputs = context_.run(inputs);
    }
    nb::dict results;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const Tensor& tensor = outputs[i].tensor;
      results[outputs_[i].key] = ndarray_(tensor.shape(), outputs_[i].numpy_type, tensor);
    }
    return results;
  }

 private:
  struct Port {
    std::string name;
    nb::str key;
    DType dtype;
    nb::object numpy_type;
  };

  Context& context_;
  bool usable_;
  std::vector<Port> inputs_, outputs_;
  nb::object ndarray_ = nb::module_::import_("numpy").attr("ndarray");
  nb::str dtype_name_{"dtype"};
};

}  // namespace

void bind_host_calls(nb::module_& m) {
  nb::class_<HostCall>(m, "HostCall")
      .def(nb::init<Context&, const std::vector<nb::object>&>(), nb::keep_alive<1, 2>())
      .def("run", &HostCall::run, nb::arg("inputs").none());
}

}  // namespace kiln::python
