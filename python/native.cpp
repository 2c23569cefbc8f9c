// kiln._native: the C++ interface as it is. The package around it gives it Python's manners.
#include <nanobind/ndarray.h>

#include <mutex>

#include "bindings.h"
#include "kiln/cuda_interop.h"

namespace kiln::python {
namespace {

using Bytes = nb::ndarray<const std::uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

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
      if (!failure && !callback.is_none())
        callback(name_of(event.kind), event.phase, event.parent, event.done, event.total);
    } catch (const nb::python_error&) {
      if (!failure) failure = std::current_exception();
    }
    return !failure;
  };
  try {
    const GilReleased release;
    Engine engine = work(config);
    if (failure) throw Cancelled();
    return engine;
  } catch (const Cancelled&) {
    std::rethrow_exception(failure);
  }
}

/// Python's buffer protocol, through which NumPy takes a tensor's bytes.
int share_bytes(PyObject* self, Py_buffer* view, int flags) {
  const Tensor& tensor = *nb::inst_ptr<Tensor>(self);
  return PyBuffer_FillInfo(view, self, tensor.data(), static_cast<Py_ssize_t>(tensor.bytes()), /*readonly=*/0,
                           flags);
}

void bind_tensors(nb::module_& m) {
  bind_enum(m, "DType", DType::F64);
  static const PyType_Slot kSlots[] = {{Py_bf_getbuffer, reinterpret_cast<void*>(share_bytes)}, {}};
  nb::class_<Tensor>(m, "Tensor", nb::type_slots(kSlots))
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

  nb::class_<DeviceTensor>(m, "DeviceTensor")
      .def("__init__",
           [](DeviceTensor* self, DType dtype, Extents shape, std::uintptr_t address) {
             new (self) DeviceTensor{dtype, std::move(shape), reinterpret_cast<void*>(address)};
           })
      .def_ro("dtype", &DeviceTensor::dtype)
      .def_ro("shape", &DeviceTensor::shape)
      .def_prop_ro("address",
                   [](const DeviceTensor& tensor) { return reinterpret_cast<std::uintptr_t>(tensor.data); })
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
      .def("allocate", &Device::allocate, WithoutGil())
      .def("download", &Device::download, WithoutGil());
  const auto handle = [](std::uintptr_t number) { return reinterpret_cast<void*>(number); };
  m.def("current_gpu", &current_gpu);
  m.def("record_event",
        [=](std::uintptr_t event, std::uintptr_t stream) { record_event(handle(event), handle(stream)); });
  m.def("wait_for_stream", [=](std::uintptr_t stream) { wait_for_stream(handle(stream)); }, WithoutGil());
  m.def("open_device", [](const std::string& request) { return Device(request); }, WithoutGil());
}

void bind_descriptions(nb::module_& m) {
  nb::class_<PortInfo>(m, "PortInfo")
      .def_ro("name", &PortInfo::name)
      .def_ro("dtype", &PortInfo::dtype)
      .def_ro("shape", &PortInfo::shape)
      .def_ro("size_names", &PortInfo::size_names)
      .def_ro("data_dependent", &PortInfo::data_dependent)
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
      .def_ro("min", &ExtentRange::min)
      .def_ro("opt", &ExtentRange::opt)
      .def_ro("max", &ExtentRange::max)
      .def_static("parse", &ExtentRange::parse);
  nb::class_<Profile>(m, "Profile")
      .def(nb::init<std::map<std::string, ExtentRange>, std::map<std::string, ExtentRange>>())
      .def_ro("shapes", &Profile::shapes, nb::rv_policy::copy)
      .def_ro("values", &Profile::values, nb::rv_policy::copy);
  bind_enum(m, "Detail", Detail::Full);
  bind_enum(m, "IoFormat", IoFormat::Dhwc8);
  m.def("parse_io_format", &parse_io_format);
  nb::class_<PortFormat>(m, "PortFormat")
      .def_ro("format", &PortFormat::format)
      .def_prop_ro("components", &PortFormat::components)
      .def_prop_ro("description", &PortFormat::description)
      .def("vectorized_axis", &PortFormat::vectorized_axis)
      .def("strides", &PortFormat::strides)
      .def("stored_shape", &PortFormat::stored_shape)
      .def("model_shape", &PortFormat::model_shape);
  nb::class_<WeightInfo>(m, "WeightInfo")
      .def_ro("name", &WeightInfo::name)
      .def_ro("dtype", &WeightInfo::dtype)
      .def_ro("shape", &WeightInfo::shape)
      .def_ro("missing", &WeightInfo::missing);
  m.def("layer_name", [](const LayerTime& time) { return layer_name(time.layer, time.position); });
  m.def("loss", [](const Tensor& got, const Tensor& want, std::string_view measure, double atol,
                   double rtol) { return loss(got, want, {parse_measure(measure), atol, rtol}); });
}

template <class Cache>
nb::class_<Cache> bind_cache(nb::module_& m, const char* name, const char* description) {
  return nb::class_<Cache>(m, name, description)
      .def(nb::init<>())
      .def("merge", [](Cache& cache, const nb::bytes& bytes) { cache.merge({bytes.c_str(), bytes.size()}); })
      .def("serialize",
           [](const Cache& cache) {
             const std::string bytes = cache.serialize();
             return nb::bytes(bytes.data(), bytes.size());
           })
      .def("clear", &Cache::clear)
      .def("__len__", &Cache::size);
}

void bind_building(nb::module_& m) {
  bind_cache<TimingCache>(m, "TimingCache", "The winners of past tuning, to keep, merge and carry elsewhere.")
      .def("keys", &TimingCache::keys)
      .def("find", &TimingCache::find)
      .def("insert", &TimingCache::insert);
  bind_cache<KernelCache>(m, "KernelCache", "Compiled kernels, to keep, merge and carry elsewhere.");
  nb::class_<LayerPrecision>(m, "LayerPrecision").def(nb::init<std::string, DType>());
  nb::class_<BuilderConfig>(m, "BuilderConfig")
      .def(nb::init<>())
      .def_rw("device", &BuilderConfig::device)
      .def_rw("level", &BuilderConfig::level)
      .def_rw("knobs", &BuilderConfig::knobs)
      .def_rw("tactics", &BuilderConfig::tactics)
      .def_rw("max_candidates", &BuilderConfig::max_candidates)
      .def_rw("timing_iterations", &BuilderConfig::timing_iterations)
      .def_rw("workspace_limit", &BuilderConfig::workspace_limit)
      .def_rw("timing_cache", &BuilderConfig::timing_cache)
      .def_rw("kernel_cache", &BuilderConfig::kernel_cache)
      .def_rw("tiling_level", &BuilderConfig::tiling_level)
      .def_rw("tiling_l2_limit", &BuilderConfig::tiling_l2_limit)
      .def_rw("describe_only", &BuilderConfig::describe_only)
      .def_rw("layer_precisions", &BuilderConfig::layer_precisions)
      .def_rw("io_formats", &BuilderConfig::io_formats)
      .def_rw("refittable", &BuilderConfig::refittable)
      .def_rw("metadata", &BuilderConfig::metadata)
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

  m.def("read_onnx", &Network::from_onnx, WithoutGil());
  m.def(
      "parse_onnx",
      [](const Bytes& bytes, const std::filesystem::path& folder) {
        return Network::from_onnx_bytes(text_of(bytes), folder);
      },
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
      .def_prop_ro("can_run", &Engine::can_run)
      .def_prop_ro("stream_count", &Engine::stream_count)
      .def("input", &Engine::input, nb::rv_policy::copy)
      .def("output", &Engine::output, nb::rv_policy::copy)
      .def("layers", &Engine::layers)
      .def_prop_ro("metadata", &Engine::metadata)
      .def_prop_ro("profiles", &Engine::profiles, nb::rv_policy::copy)
      .def_prop_ro("size_inputs", &Engine::size_inputs)
      .def_prop_ro("weight_bytes", &Engine::weight_bytes)
      .def_prop_ro("is_refittable", &is_refittable)
      .def("format", &Engine::format)
      .def("arena_bytes", &Engine::arena_bytes)
      .def("layers_as_lines", &layers_as_lines, nb::arg(), nb::arg("context") = nb::none())
      .def("layers_as_json", &layers_as_json, nb::arg(), nb::arg("context") = nb::none())
      .def("as_json", &engine_as_json, nb::arg(), nb::arg("context") = nb::none())
      .def("refittable_weights", &refittable_weights)
      .def("refit", nb::overload_cast<Engine&, const std::map<std::string, Tensor>&>(&refit), WithoutGil())
      .def("weights_from",
           [](const Engine& engine, const Network& model) { return weights_from(model, engine); })
      .def("serialize_without_weights", &serialize_without_weights, WithoutGil())
      .def("save", &Engine::save, WithoutGil())
      .def("serialize", &Engine::serialize, WithoutGil());

  bind_enum(m, "ContextMemory", ContextMemory::Callers);
  nb::class_<Context>(m, "Context")
      .def(nb::init<Engine, ContextMemory>())
      .def_prop_ro("allocated_bytes", &Context::allocated_bytes)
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
      .def("set_output_allocator", &Context::set_output_allocator)
      .def("select_profile", &Context::select_profile)
      .def("arena_bytes", &Context::arena_bytes)
      .def("set_arena", [](Context& context, std::uintptr_t address,
                           std::size_t bytes) { context.set_arena(reinterpret_cast<void*>(address), bytes); })
      .def("use_stream",
           [](Context& c, std::uintptr_t stream) { c.use_stream(reinterpret_cast<void*>(stream)); })
      .def("enqueue", &Context::enqueue, WithoutGil())
      .def("wait", &Context::wait, WithoutGil())
      .def("defer_faults", &Context::defer_faults)
      .def("take_fault",
           [](Context& context) {
             const std::optional<Error> fault = context.take_fault();
             return std::string(fault ? fault->what() : "");
           })
      .def("output_shape", nb::overload_cast<std::string_view>(&Context::output_shape))
      .def("output_shape_for", nb::overload_cast<std::string_view, const Inputs&>(&Context::output_shape))
      .def("output", &Context::output)
      .def(
          "time", [](Context& context, int count) { return context.time(count); }, WithoutGil())
      .def("profile", &Context::profile, WithoutGil());
}

// Messages are kept for Python to fetch, since a sink that took the GIL could wait for a thread that logs.
void bind_log(nb::module_& m) {
  using Messages = std::vector<std::pair<LogLevel, std::string>>;
  static std::mutex mutex;
  static Messages messages;
  bind_enum(m, "LogLevel", LogLevel::Off);
  m.def("set_log_level", &set_log_level);
  m.def("log_level", &log_level);
  m.def("collect_log", [](bool collect) {
    if (!collect) return set_log_sink({});
    set_log_sink([](LogLevel level, std::string_view text) {
      const std::scoped_lock lock(mutex);
      messages.emplace_back(level, text);
    });
  });
  m.def("take_log", [] {
    const std::scoped_lock lock(mutex);
    return std::exchange(messages, {});
  });
}

}  // namespace
}  // namespace kiln::python

NB_MODULE(_native, m) {
  namespace nb = nanobind;
  nb::set_leak_warnings(false);  // an engine in a global variable is no leak
  const nb::exception<kiln::Error> error(m, "Error", PyExc_RuntimeError);
  const nb::exception<kiln::NoDevice> no_device(m, "NoDevice", error);
  kiln::python::bind_log(m);
  m.def("version", &kiln::version);
  kiln::python::bind_tensors(m);
  kiln::python::bind_descriptions(m);
  kiln::python::bind_network(m);
  kiln::python::bind_plugins(m);
  kiln::python::bind_building(m);
  kiln::python::bind_running(m);
  kiln::python::bind_quantization(m);
  kiln::python::bind_dlpack(m);
  kiln::python::bind_host_calls(m);
}
