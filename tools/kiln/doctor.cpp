#include <link.h>

#include <functional>
#include <nlohmann/json.hpp>

#include "commands.h"
#include "common/messages.h"
#include "common/report.h"
#include "kiln/kiln.h"
#include "kiln/onnx_tensor.h"

namespace kiln::command {
namespace {

struct Finding {
  std::string subject;
  bool works = false;
  std::string detail;
  std::string remedy;
};

Finding examine(const std::string& subject, const std::function<std::string()>& test) {
  try {
    return {subject, true, test()};
  } catch (const Error& error) {
    return {subject, false, error.cause(), error.remedy()};
  }
}

Engine build_squaring(const std::string& device, const std::vector<std::string>& architectures = {}) {
  Network network;
  network.add_input("x", DType::F32, {3});
  network.add_layer({.op_type = "Mul", .inputs = {"x", "x"}, .outputs = {"y"}});
  network.mark_output("y");
  BuilderConfig config;
  config.device = device;
  config.use_cache = false;
  config.architectures = architectures;
  return build(network, config);
}

std::string test_device(const std::string& device) {
  Context context(build_squaring(device));
  const Tensor squares = context.run({{"x", Tensor::of(DType::F32, {3}, {1, 2, 3})}})[0].tensor;
  if (squares.to_doubles() != std::vector<double>{1, 4, 9}) tools::fail("a test model gave wrong results");
  return context.engine().device().description();
}

std::string test_compiler() {
  build_squaring("cpu", {"sm_90a"});
  return "compiles GPU kernels";
}

std::string test_importer() {
  parse_onnx_tensor(serialize_onnx_tensor({"x", Tensor::zeros(DType::F32, {1})}));
  return "reads ONNX files";
}

bool exists(const std::string& device) {
  return examine(device, [&] { return Device(device).name(); }).works;
}

// The libraries of note that the tests made the process load. Their real names hold their versions.
std::vector<std::string> loaded_libraries() {
  std::vector<std::string> paths;
  const auto collect = [](dl_phdr_info* library, std::size_t /*size*/, void* result) {
    const std::filesystem::path path = library->dlpi_name;
    for (const char* prefix : {"libkiln", "libcuda.", "libnvrtc.", "libcublas", "libcudnn.", "libgomp"}) {
      if (!path.filename().string().starts_with(prefix)) continue;
      static_cast<std::vector<std::string>*>(result)->push_back(std::filesystem::weakly_canonical(path));
    }
    return 0;
  };
  dl_iterate_phdr(collect, &paths);
  return paths;
}

}  // namespace

int doctor(const Options& options) {
  std::vector<Finding> findings = {examine("importer", test_importer),
                                   examine("cpu", [] { return test_device("cpu"); })};
  // A machine without a GPU is healthy, but one with a GPU that fails its test is not.
  bool healthy = findings[0].works && findings[1].works;
  for (int index = 0;; ++index) {
    const std::string device = fmt::format("cuda:{}", index);
    const bool found = exists(device);
    if (found || index == 0) findings.push_back(examine(device, [&] { return test_device(device); }));
    if (!found) break;
    healthy = healthy && findings.back().works;
  }
  findings.push_back(examine("nvrtc", test_compiler));

  if (options.json) {
    tools::Json report = {{"version", version()}, {"healthy", healthy}, {"libraries", loaded_libraries()}};
    for (const auto& [subject, works, detail, remedy] : findings) {
      report["checks"][subject] = {{"works", works}, {"detail", detail}, {"fix", remedy}};
    }
    fmt::print("{}", tools::json_text(report));
  } else {
    std::vector<std::vector<std::string>> rows = {{"kiln", "", std::string(version())}};
    for (const auto& [subject, works, detail, remedy] : findings) {
      rows.push_back({subject, works ? "ok" : "no", detail});
      if (!remedy.empty()) rows.push_back({"", "", "fix: " + remedy});
    }
    for (const std::string& path : loaded_libraries()) rows.push_back({"library", "", path});
    fmt::print("{}", tools::table_text(rows, "<<<"));
  }
  return healthy ? 0 : 1;
}

}  // namespace kiln::command
