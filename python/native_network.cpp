// Networks, and the plugins that their layers may call.
#include <nanobind/operators.h>

#include "bindings.h"

namespace kiln::python {

void bind_network(nb::module_& m) {
  nb::class_<Network> network(m, "Network");
  nb::class_<Layer>(m, "SourceLayer")
      .def(nb::init<>())
      .def_rw("op_type", &Layer::op_type)
      .def_rw("inputs", &Layer::inputs)
      .def_rw("outputs", &Layer::outputs)
      .def_rw("attributes", &Layer::attributes, nb::rv_policy::copy)
      .def_rw("name", &Layer::name)
      .def_rw("domain", &Layer::domain)
      .def_rw("opset", &Layer::opset);
  network.def(nb::init<>())
      .def("copy", [](const Network& self) { return self; })
      .def("inputs", &Network::inputs)
      .def("outputs", &Network::outputs)
      .def("layers", &Network::layers)
      .def("weights",
           [](const Network& self) {
             std::map<std::string, Tensor> weights;
             for (const auto& [name, tensor] : self.weights()) weights[name] = tensor;
             return weights;
           })
      .def("describe", &Network::describe)
      .def("size_inputs", &Network::size_inputs)
      .def("add_input", &Network::add_input)
      .def("add_weight", &Network::add_weight)
      .def("add_layer", &Network::add_layer)
      .def("add_checked_layer", &Network::add_checked_layer)
      .def("mark_output", &Network::mark_output)
      .def("unmark_output", &Network::unmark_output)
      .def("set_weight", &Network::set_weight)
      .def("set_input_shape", &Network::set_input_shape)
      .def("set_input_type", &Network::set_input_type)
      .def("set_output_type", &Network::set_output_type)
      .def("rename_value", &Network::rename_value)
      .def("override_with_plugins", &Network::override_with_plugins)
      .def("set_layer", &Network::set_layer)
      .def("prune_2_of_4", &prune_2_of_4);
  m.def("supports_operator", &supports_operator);
}

void bind_plugins(nb::module_& m) {
  nb::class_<SymbolicSize>(m, "Size", "A size that may depend on those of the engine's inputs.")
      .def(nb::init_implicit<std::int64_t>())
      .def_prop_ro("constant", &SymbolicSize::constant)
      .def("min", &lesser)
      .def("max", &greater)
      .def(nb::self + nb::self)
      .def(nb::self - nb::self)
      .def(nb::self * nb::self)
      .def(std::int64_t() + nb::self)
      .def(std::int64_t() - nb::self)
      .def(std::int64_t() * nb::self)
      .def("__floordiv__", [](const SymbolicSize& a, const SymbolicSize& b) { return a / b; });
  nb::class_<ValueType>(m, "ValueType")
      .def(nb::init<DType, std::vector<SymbolicSize>, std::map<int, int>>())
      .def_ro("dtype", &ValueType::dtype)
      .def_ro("shape", &ValueType::shape, nb::rv_policy::copy);
  nb::class_<PluginInfo>(m, "PluginInfo")
      .def_ro("name", &PluginInfo::name)
      .def_ro("version", &PluginInfo::version)
      .def_ro("fields", &PluginInfo::fields)
      .def("__repr__",
           [](const PluginInfo& info) { return "<Plugin " + info.name + ", version " + info.version + ">"; });

  using Tensors = std::vector<DeviceTensor>;
  using Infer = std::function<std::vector<ValueType>(std::vector<ValueType>, PluginFields)>;
  using Code = std::function<void(Tensors, Tensors, PluginFields, std::uintptr_t)>;
  const auto add = [](const std::string& name, const std::string& version,
                      const std::vector<std::string>& fields, const Infer& infer, const Code& cpu,
                      const Code& cuda) {
    const auto adapted = [](const Code& code) -> std::function<void(const PluginCall&)> {
      if (!code) return nullptr;
      return [code](const PluginCall& call) {
        code(call.inputs, call.outputs, call.fields, reinterpret_cast<std::uintptr_t>(call.stream));
      };
    };
    register_plugin({name, version, fields, infer, adapted(cpu), adapted(cuda)});
  };
  m.def("register_plugin", add, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(),
        nb::arg().none());
  m.def("unregister_plugin", &unregister_plugin);
  m.def("load_plugin_library", &load_plugin_library);
  m.def("list_plugins", &list_plugins);
}

}  // namespace kiln::python
