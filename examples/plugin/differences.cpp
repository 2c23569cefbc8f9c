// A plugin library. Its operator gives the differences of elements `lag` apart along the last axis.
// Against an installed prefix (see docs/deploy.md):
//
//   flags=$(pkg-config --cflags --libs-only-L kiln)
//   c++ -std=c++20 -shared -fPIC differences.cpp $flags -lkiln_core -o differences.so
//
// With `nvcc -x cu -Xcompiler -fPIC` in place of `c++ -fPIC` it has CUDA code too. Without that, an engine on
// a GPU copies through the host.
#include "kiln/error.h"
#include "kiln/plugin.h"

#ifdef __CUDACC__
#define ON_BOTH_DEVICES __host__ __device__
#else
#define ON_BOTH_DEVICES
#endif

namespace {

std::int64_t lag_of(const kiln::PluginFields& fields) {
  const std::int64_t lag =
      fields.contains("lag") ? std::get<kiln::Tensor>(fields.at("lag")).to_integers().at(0) : 1;
  if (lag < 1) throw kiln::Error("the lag must be positive");
  return lag;
}

std::vector<kiln::ValueType> infer(const std::vector<kiln::ValueType>& inputs,
                                   const kiln::PluginFields& fields) {
  kiln::ValueType result = inputs.at(0);
  if (result.dtype != kiln::DType::F32 || result.shape.empty())
    throw kiln::Error("the input must be an fp32 array");
  result.shape.back() = result.shape.back() - lag_of(fields);
  return {result};
}

/// One run: `count` results in rows of `width`.
struct Job {
  const float* x;
  float* y;
  std::int64_t count, width, lag;

  explicit Job(const kiln::PluginCall& call)
      : x(static_cast<const float*>(call.inputs[0].data)),
        y(static_cast<float*>(call.outputs[0].data)),
        count(kiln::Tensor(kiln::DType::F32, call.outputs[0].shape, nullptr).size()),
        width(call.outputs[0].shape.back()),
        lag(lag_of(call.fields)) {}

  ON_BOTH_DEVICES void compute(std::int64_t i) const {
    const std::int64_t from = i + i / width * lag;
    y[i] = x[from + lag] - x[from];
  }
};

void on_cpu(const kiln::PluginCall& call) {
  const Job job(call);
  for (std::int64_t i = 0; i < job.count; ++i) job.compute(i);
}

#ifdef __CUDACC__
__global__ void differences_kernel(Job job) {
  const std::int64_t i = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < job.count) job.compute(i);
}

void on_gpu(const kiln::PluginCall& call) {
  constexpr int kThreads = 256;
  const Job job(call);
  differences_kernel<<<job.count / kThreads + 1, kThreads, 0, static_cast<cudaStream_t>(call.stream)>>>(job);
  if (const cudaError_t status = cudaGetLastError(); status != cudaSuccess)
    throw kiln::Error(cudaGetErrorString(status));
}
#else
constexpr std::nullptr_t on_gpu = nullptr;
#endif

}  // namespace

void kiln_register_plugins() {
  kiln::register_plugin(
      {.name = "Differences", .fields = {"lag"}, .infer = infer, .cpu = on_cpu, .cuda = on_gpu});
}
