// The C++ and C part of interfaces.py: call_times ENGINE DEVICE SECONDS HEIGHT WIDTH...
// The engine takes a picture "x" to a picture "y" of the same size. Calls go through the widths in turn, and
// each line that is printed has a way of calling and its seconds for one call.
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstdio>

#include "kiln/c.h"
#include "kiln/kiln.h"

namespace {

using Clock = std::chrono::steady_clock;

struct Picture {
  kiln::Tensor host;
  kiln::DeviceTensor input, output;
};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

void check(kiln_status status) {
  if (status != KILN_OK) throw kiln::Error(kiln_last_error());
}

kiln_tensor described(const char* name, const kiln::Extents& shape, void* data) {
  return {name, KILN_F32, shape.size(), shape.data(), data};
}

class Timer {
 public:
  Timer(std::vector<Picture> pictures, double seconds) : pictures_(std::move(pictures)), seconds_(seconds) {}

  /// `call` gives the seconds that count, or else nothing.
  template <class Call>
  void report(std::string_view name, const Call& call) const {
    constexpr int kLeastRounds = 3;
    for (const Picture& picture : pictures_) call(picture);
    std::vector<double> rounds;
    for (const auto end = Clock::now() + seconds_; Clock::now() < end || rounds.size() < kLeastRounds;) {
      double total = 0;
      for (const Picture& picture : pictures_) total += seconds_of(call, picture);
      rounds.push_back(total / static_cast<double>(pictures_.size()));
    }
    fmt::println("{}: {}", name, median(rounds));
  }

 private:
  template <class Call>
  static double seconds_of(const Call& call, const Picture& picture) {
    if constexpr (std::is_void_v<decltype(call(picture))>) {
      const auto start = Clock::now();
      call(picture);
      return std::chrono::duration<double>(Clock::now() - start).count();
    } else {
      return call(picture);
    }
  }

  std::vector<Picture> pictures_;
  std::chrono::duration<double> seconds_;
};

void time_cpp(const kiln::Engine& engine, const Timer& timer) {
  kiln::Context context(engine);
  const auto place = [&](const Picture& picture) {
    context.set_input("x", picture.input);
    context.set_output("y", picture.output);
  };
  timer.report("The engine alone", [&](const Picture& picture) {
    place(picture);
    return median(context.time(engine.device().is_gpu() ? 9 : 1));
  });
  timer.report("C++, device memory", [&](const Picture& picture) {
    place(picture);
    context.enqueue();
    context.wait();
  });
  timer.report("C++, host memory", [&](const Picture& picture) { context.run({{"x", picture.host}}); });
}

void time_c(const char* path, const char* device, const Timer& timer) {
  kiln_config* config = nullptr;
  kiln_engine* engine = nullptr;
  kiln_context* context = nullptr;
  check(kiln_config_new(&config));
  check(kiln_config_set_device(config, device));
  check(kiln_load(path, config, &engine));
  check(kiln_context_new(engine, &context));
  timer.report("C, device memory", [&](const Picture& picture) {
    const kiln_tensor input = described("x", picture.input.shape, picture.input.data);
    const kiln_tensor output = described("y", picture.output.shape, picture.output.data);
    check(kiln_context_set_input(context, &input));
    check(kiln_context_set_output(context, &output));
    check(kiln_context_enqueue(context));
    check(kiln_context_wait(context));
  });
  timer.report("C, host memory", [&](const Picture& picture) {
    const kiln_tensor input = described("x", picture.host.shape(), picture.host.data());
    const kiln_tensor* outputs = nullptr;
    std::size_t count = 0;
    check(kiln_context_run(context, &input, 1, &outputs, &count));
  });
  kiln_context_free(context);
  kiln_engine_free(engine);
  kiln_config_free(config);
}

}  // namespace

int main(int argc, char** argv) try {
  constexpr int kFirstWidth = 5;
  if (argc <= kFirstWidth) throw kiln::Error("usage: call_times ENGINE DEVICE SECONDS HEIGHT WIDTH...");
  const kiln::Engine engine = kiln::load(argv[1], {.device = argv[2]});
  const kiln::Device& device = engine.device();
  std::vector<Picture> pictures;
  for (const char* width : std::span(argv + kFirstWidth, argv + argc)) {
    const kiln::Tensor host(kiln::DType::F32, {1, 3, std::stol(argv[4]), std::stol(width)});
    std::ranges::fill(host.elements<float>(), 0.5f);
    pictures.push_back({host, device.upload(host), device.allocate(host.dtype(), host.shape())});
  }
  const Timer timer(std::move(pictures), std::stod(argv[3]));
  time_cpp(engine, timer);
  time_c(argv[1], argv[2], timer);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
