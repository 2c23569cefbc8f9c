#include "compiler/device.h"

#include <algorithm>
#include <charconv>
#include <mutex>
#include <tuple>

#include "base/log.h"
#include "base/module.h"

namespace kiln::compiler {
namespace {

BackendPtr new_backend(const std::string& name, const BackendOptions& options) {
  std::shared_ptr<Backend> backend;
  reinterpret_cast<OpenBackend*>(module_symbol(name, "kiln_open_backend"))(options, backend);
  return backend;
}

BackendPtr open_module(const std::string& name, const BackendOptions& options) {
  using Request = std::tuple<std::string, int, std::string, Knobs>;
  static std::mutex mutex;
  // Never destroyed: by the time that statics are, a driver may have shut down.
  static auto& opened = *new std::map<Request, BackendPtr>;

  const std::scoped_lock lock(mutex);
  BackendPtr& backend = opened[{name, options.device, options.architecture, options.knobs}];
  if (!backend) backend = new_backend(name, options);
  return backend;
}

std::string best_device() {
  try {
    open_module("cuda", {});
    return "cuda";
  } catch (const NoDevice& absence) {
    log(LogLevel::Debug, "no GPU: {}", absence.cause());
  } catch (const Error& error) {
    log(LogLevel::Warning, "using the CPU, since the GPU cannot be used: {}", error.what());
  }
  return "cpu";
}

struct Device {
  std::string backend;
  int index = 0;
};

Device device_named(std::string_view name) {
  if (name == "auto") {
    static const std::string kBest = best_device();
    return {kBest};
  }
  if (name == "cpu" || name == "cuda") return {std::string(name)};
  if (constexpr std::string_view kPrefix = "cuda:"; name.starts_with(kPrefix)) {
    Device device{"cuda"};
    const char* last = name.data() + name.size();
    const auto [end, error] = std::from_chars(name.data() + kPrefix.size(), last, device.index);
    if (error == std::errc() && end == last && device.index >= 0) return device;
  }
  throw Error(fmt::format("there is no device called '{}'", name), "use auto, cpu, cuda or cuda:N");
}

}  // namespace

BackendPtr open_backend(std::string_view device, const Knobs& knobs) {
  const auto [backend, index] = device_named(device);
  return open_module(backend, {.device = index, .knobs = knobs});
}

BackendPtr open_private_backend(std::string_view device, const Knobs& knobs) {
  const auto [backend, index] = device_named(device);
  return new_backend(backend, {.device = index, .knobs = knobs});
}

std::string backend_name(std::string_view device) { return device_named(device).backend; }

BackendPtr open_offline_backend(std::string architecture, const Knobs& knobs) {
  std::erase(architecture, '.');
  if (!architecture.starts_with("sm_")) architecture.insert(0, "sm_");
  return open_module("cuda", {.architecture = architecture, .knobs = knobs});
}

}  // namespace kiln::compiler
