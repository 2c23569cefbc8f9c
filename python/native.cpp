// kiln._native: the C++ interface as it is. The package around it gives it Python's manners.
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "kiln/kiln.h"

namespace nb = nanobind;

namespace kiln::python {
namespace {

using WithoutGil = nb::call_guard<nb::gil_scoped_release>;
using Bytes = nb::ndarray<const std::uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;
using DlpackType = std::pair<std::uint8_t, std::uint8_t>;  // code and bits

template <class T>
nb::capsule keeper_of(T value) {
  return {new T(std::move(value)), [](void* kept) noexcept { delete static_cast<T*>(kept); }};
}

std::string_view text_of(const Bytes& bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// Lets Python see the progress, and end the work with Ctrl-C or an exception of the callback's.
template <class Config, class Work>
Engine with_progress(Config config, nb::handle callback, Work work) {
  std::exception_ptr failure;
  config.progress = [&](const ProgressEvent& event) {
    const nb::gil_scoped_acquire gil;
    try {
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      if (!failure && !callback.is_none()) callback(event.phase, event.done, event.total);
    } catch (const nb::python_error&) {
      if (!failure) failure = std::current_exception();
    }
    return !failure;
  };
  try {
    const nb::gil_scoped_release release;
    Engine engine = work(config);
    if (failure) throw Cancelled();
    return engine;
  } catch (const Cancelled&) {
    std::rethrow_exception(failure);
  }
}

void bind_tensors(nb::module_& m) {
  nb::enum_<DType> dtype(m, "DType");
  for (int i = 0; i <= static_cast<int>(DType::F64); ++i) {
    dtype.value(std::string(name_of(static_cast<DType>(i))).c_str(), static_cast<DType>(i));
  }

  nb::class_<Tensor>(m, "Tensor")
      .def("__init__",
           [](Tensor* self, DType dtype, Extents shape, const Bytes& bytes) {
             void* data = const_cast<std::uint8_t*>(bytes.data());
             new (self) Tensor(dtype, std::move(shape), {std::make_shared<Bytes>(bytes), data});
           })
      .def_prop_ro("dtype", &Tensor::dtype)
      .def_prop_ro("shape", &Tensor::shape)
      .def("bytes", [](const Tensor& tensor) {
        return nb::ndarray<nb::numpy, std::uint8_t>(tensor.data(), {tensor.bytes()}, keeper_of(tensor));
      });

  using Foreign = nb::ndarray<nb::ro>;
  // What a DLPack capsule holds: the holder, which keeps it alive, the address, type, shape and strides.
  m.def("import_dlpack", [](const Foreign& array) {
    return std::tuple(keeper_of(array), reinterpret_cast<std::uintptr_t>(array.data()),
                      DlpackType(array.dtype().code, array.dtype().bits),
                      Extents(array.shape_ptr(), array.shape_ptr() + array.ndim()),
                      Extents(array.stride_ptr(), array.stride_ptr() + array.ndim()));
  });

  nb::class_<DeviceTensor>(m, "DeviceTensor")
      .def("__init__",
           [](DeviceTensor* self, DType dtype, Extents shape, std::uintptr_t address) {
             new (self) DeviceTensor{dtype, std::move(shape), reinterpret_cast<void*>(address)};
           })
      .def_ro("dtype", &DeviceTensor::dtype)
      .def_ro("shape", &DeviceTensor::shape)
      .def("export_dlpack", [](const DeviceTensor& tensor, DlpackType type, int device_type, int device) {
        const std::vector<std::size_t> shape(tensor.shape.begin(), tensor.shape.end());
        return nb::ndarray<>(tensor.data, shape.size(), shape.data(), keeper_of(tensor), nullptr,
                             {type.first, type.second, 1}, device_type, device);
      });

  nb::class_<Device>(m, "Device")
      .def_prop_ro("name", &Device::name)
      .def_prop_ro("description", &Device::description)
      .def_prop_ro("is_gpu", &Device::is_gpu)
      .def_prop_ro("index", &Device::index)
      .def("download", &Device::download, WithoutGil());
  m.def("open_device", [](const std::string& request) { return Device(request); }, WithoutGil());
}

void bind_descriptions(nb::module_& m) {
  nb::class_<PortInfo>(m, "PortInfo")
      .def_ro("name", &PortInfo::name)
      .def_ro("dtype", &PortInfo::dtype)
      .def_ro("shape", &PortInfo::shape)
      .def_ro("size_names", &PortInfo::size_names)
      .def_ro("sequence", &PortInfo::sequence)
      .def_ro("optional", &PortInfo::optional);
  nb::class_<LayerInfo>(m, "Layer", "One kernel of an engine, or one thing that the host does.")
      .def_ro("op", &LayerInfo::op)
      .def_ro("tactic", &LayerInfo::tactic)
      .def_ro("origins", &LayerInfo::origins)
      .def_ro("shape", &LayerInfo::shape)
      .def_ro("flops", &LayerInfo::flops)
      .def_ro("bytes", &LayerInfo::bytes)
      .def("__repr__",
           [](const LayerInfo& layer) { return "<Layer " + layer.op + ": " + layer.tactic + ">"; });
  nb::class_<LayerTime>(m, "LayerTime", "A layer's time, and the least that the device's ceilings allow.")
      .def_ro("layer", &LayerTime::layer)
      .def_ro("seconds", &LayerTime::seconds)
      .def_ro("floor_seconds", &LayerTime::floor_seconds);
  nb::class_<ExtentRange>(m, "ExtentRange")
      .def(nb::init<Extents, Extents, Extents>())
      .def_static("parse", &ExtentRange::parse);
  nb::class_<Profile>(m, "Profile")
      .def(nb::init<std::map<std::string, ExtentRange>, std::map<std::string, ExtentRange>>());
}

void bind_building(nb::module_& m) {
  nb::class_<BuilderConfig>(m, "BuilderConfig")
      .def(nb::init<>())
      .def_rw("device", &BuilderConfig::device)
      .def_rw("level", &BuilderConfig::level)
      .def_rw("knobs", &BuilderConfig::knobs)
      .def_rw("tactics", &BuilderConfig::tactics)
      .def_rw("use_cache", &BuilderConfig::use_cache)
      .def_rw("precision", &BuilderConfig::precision)
      .def_rw("tf32", &BuilderConfig::tf32)
      .def_rw("io_type", &BuilderConfig::io_type)
      .def_rw("keep_wide", &BuilderConfig::keep_wide)
      .def_rw("profiles", &BuilderConfig::profiles)
      .def_rw("extra_outputs", &BuilderConfig::extra_outputs)
      .def_rw("architectures", &BuilderConfig::architectures)
      .def_rw("name", &BuilderConfig::name);
  m.def("parse_precision", &parse_precision);

  nb::class_<Network>(m, "Network");  // NOLINT(bugprone-unused-raii)
  m.def("read_onnx", &Network::from_onnx, WithoutGil());
  m.def(
      "parse_onnx", [](const Bytes& bytes) { return Network::from_onnx_bytes(text_of(bytes)); },
      WithoutGil());

  const auto with_callback = [&](const char* name, auto function) {
    m.def(name, function, nb::arg(), nb::arg(), nb::arg().none());
  };
  with_callback("build", [](const Network& network, const BuilderConfig& config, nb::handle callback) {
    return with_progress(config, callback, [&](const BuilderConfig& c) { return build(network, c); });
  });
  with_callback(
      "load", [](const std::filesystem::path& path, const BuilderConfig& config, nb::handle callback) {
        return with_progress(config, callback, [&](const DeviceConfig& c) { return load(path, c); });
      });
  with_callback("load_bytes", [](const Bytes& bytes, const BuilderConfig& config, nb::handle callback) {
    return with_progress(config, callback,
                         [&](const DeviceConfig& c) { return load_bytes(text_of(bytes), c); });
  });
}

void bind_running(nb::module_& m) {
  nb::class_<Engine>(m, "Engine")
      .def_prop_ro("name", &Engine::name)
      .def_prop_ro("device", &Engine::device)
      .def_prop_ro("settings", &Engine::settings)
      .def_prop_ro("targets", &Engine::targets)
      .def_prop_ro("inputs", &Engine::inputs, nb::rv_policy::copy)
      .def_prop_ro("outputs", &Engine::outputs, nb::rv_policy::copy)
      .def_prop_ro("is_deferred", &Engine::is_deferred)
      .def("input", &Engine::input, nb::rv_policy::copy)
      .def("output", &Engine::output, nb::rv_policy::copy)
      .def("layers", &Engine::layers)
      .def("save", &Engine::save, WithoutGil())
      .def("serialize", &Engine::serialize, WithoutGil());

  nb::class_<Context>(m, "Context")
      .def(nb::init<Engine>())
      .def(
          "run",
          [](Context& context, const Inputs& inputs) {
            std::vector<std::pair<std::string, Tensor>> outputs;
            for (auto& [name, tensor] : context.run(inputs)) outputs.emplace_back(name, tensor);
            return outputs;
          },
          WithoutGil())
      .def("set_input", &Context::set_input)
      .def("upload", &Context::upload, WithoutGil())
      .def("set_output", &Context::set_output)
      .def("allocate_output",
           [](Context& context, std::string_view name) {
             context.set_output_allocator(
                 name, [device = context.engine().device(), dtype = context.engine().output(name).dtype](
                           const Extents& shape) { return device.allocate(dtype, shape); });
           })
      .def("use_stream",
           [](Context& c, std::uintptr_t stream) { c.use_stream(reinterpret_cast<void*>(stream)); })
      .def("enqueue", &Context::enqueue, WithoutGil())
      .def("wait", &Context::wait, WithoutGil())
      .def("output_shape", &Context::output_shape)
      .def("output", &Context::output)
      .def(
          "time", [](Context& context, int count) { return context.time(count); }, WithoutGil())
      .def("profile", &Context::profile, WithoutGil());
}

}  // namespace
}  // namespace kiln::python

NB_MODULE(_native, m) {
  using kiln::LogLevel;
  nb::set_leak_warnings(false);  // an engine in a global variable is no leak
  const nb::exception<kiln::Error> error(m, "Error", PyExc_RuntimeError);
  nb::enum_<LogLevel>(m, "LogLevel")
      .value("debug", LogLevel::Debug)
      .value("info", LogLevel::Info)
      .value("warning", LogLevel::Warning)
      .value("error", LogLevel::Error)
      .value("off", LogLevel::Off);
  m.def("set_log_level", &kiln::set_log_level);
  m.def("version", &kiln::version);
  kiln::python::bind_tensors(m);
  kiln::python::bind_descriptions(m);
  kiln::python::bind_building(m);
  kiln::python::bind_running(m);
}
