#include "backends/cuda/libraries/library_tactic.h"

#if __has_include(<cudnn.h>)
#include <cudnn.h>

#include <algorithm>
#include <mutex>

#include "backends/cuda/device/entry_point.h"
#include "backends/cuda/families/tiled_conv.h"
#include "ir/ops.h"
#include "reference/copy.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"  // the graph interface would add nothing here

namespace kiln::cuda {
namespace {

void* cudnn_library() {
  static void* const kHandle = open_nvidia_library("libcudnn.so.9", "cudnn");
  return kHandle;
}

struct Cudnn {
  Library library{cudnn_library(), "cuDNN", "install cuDNN 9, or set the knob cudnn=0"};
  KILN_ENTRY_POINT(cudnnConvolutionForward);
  KILN_ENTRY_POINT(cudnnCreate);
  KILN_ENTRY_POINT(cudnnCreateConvolutionDescriptor);
  KILN_ENTRY_POINT(cudnnCreateFilterDescriptor);
  KILN_ENTRY_POINT(cudnnCreateTensorDescriptor);
  KILN_ENTRY_POINT(cudnnDestroy);
  KILN_ENTRY_POINT(cudnnDestroyConvolutionDescriptor);
  KILN_ENTRY_POINT(cudnnDestroyFilterDescriptor);
  KILN_ENTRY_POINT(cudnnDestroyTensorDescriptor);
  KILN_ENTRY_POINT(cudnnGetConvolutionForwardAlgorithm_v7);
  KILN_ENTRY_POINT(cudnnGetErrorString);
  KILN_ENTRY_POINT(cudnnSetConvolutionGroupCount);
  KILN_ENTRY_POINT(cudnnSetConvolutionMathType);
  KILN_ENTRY_POINT(cudnnSetConvolutionNdDescriptor);
  KILN_ENTRY_POINT(cudnnSetFilterNdDescriptor);
  KILN_ENTRY_POINT(cudnnSetStream);
  KILN_ENTRY_POINT(cudnnSetTensorNdDescriptorEx);
};

const Cudnn& cudnn() {
  static const Cudnn kCudnn;
  return kCudnn;
}

#define KILN_CUDNN(function, ...)                                                                 \
  if (const cudnnStatus_t status = cudnn().function(__VA_ARGS__); status != CUDNN_STATUS_SUCCESS) \
  fail(#function " failed: {}", cudnn().cudnnGetErrorString(status))

using Sizes = std::vector<int>;

struct ConvSizes {
  cudnnDataType_t type;
  Sizes x, w, y, padding, strides, dilations;
  int groups;
};

/// One convolution of channels-last arrays.
class Convolution {
 public:
  explicit Convolution(ConvSizes sizes) : sizes_(std::move(sizes)) {}
  Convolution(const Convolution&) = delete;
  Convolution& operator=(const Convolution&) = delete;
  ~Convolution() {
    if (!handle_) return;
    cudnn().cudnnDestroyConvolutionDescriptor(conv_);
    cudnn().cudnnDestroyFilterDescriptor(w_);
    cudnn().cudnnDestroyTensorDescriptor(x_);
    cudnn().cudnnDestroyTensorDescriptor(y_);
    cudnn().cudnnDestroy(handle_);
  }

  void prepare() {
    const std::scoped_lock lock(mutex_);
    if (handle_) return;
    const int rank = static_cast<int>(sizes_.x.size());
    KILN_CUDNN(cudnnCreate, &handle_);
    KILN_CUDNN(cudnnCreateTensorDescriptor, &x_);
    KILN_CUDNN(cudnnCreateTensorDescriptor, &y_);
    KILN_CUDNN(cudnnCreateFilterDescriptor, &w_);
    KILN_CUDNN(cudnnCreateConvolutionDescriptor, &conv_);
    KILN_CUDNN(cudnnSetTensorNdDescriptorEx, x_, CUDNN_TENSOR_NHWC, sizes_.type, rank, sizes_.x.data());
    KILN_CUDNN(cudnnSetTensorNdDescriptorEx, y_, CUDNN_TENSOR_NHWC, sizes_.type, rank, sizes_.y.data());
    KILN_CUDNN(cudnnSetFilterNdDescriptor, w_, sizes_.type, CUDNN_TENSOR_NHWC, rank, sizes_.w.data());
    KILN_CUDNN(cudnnSetConvolutionNdDescriptor, conv_, rank - 2, sizes_.padding.data(), sizes_.strides.data(),
               sizes_.dilations.data(), CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT);
    KILN_CUDNN(cudnnSetConvolutionGroupCount, conv_, sizes_.groups);
    KILN_CUDNN(cudnnSetConvolutionMathType, conv_, CUDNN_TENSOR_OP_MATH);
    choose_algorithm();
  }

  /// The addresses are those of x, w, the scratch memory and y.
  void enqueue(std::span<void* const> addresses, void* stream) {
    const std::scoped_lock lock(mutex_);
    const float one = 1;
    const float zero = 0;
    KILN_CUDNN(cudnnSetStream, handle_, static_cast<cudaStream_t>(stream));
    KILN_CUDNN(cudnnConvolutionForward, handle_, &one, x_, addresses[0], w_, addresses[1], conv_, algorithm_,
               addresses[2], kLibraryScratchBytes, &zero, y_, addresses[3]);
  }

 private:
  void choose_algorithm() {
    std::vector<cudnnConvolutionFwdAlgoPerf_t> ranked(std::size_t{2} * CUDNN_CONVOLUTION_FWD_ALGO_COUNT);
    int count = 0;
    KILN_CUDNN(cudnnGetConvolutionForwardAlgorithm_v7, handle_, x_, w_, conv_, y_,
               static_cast<int>(ranked.size()), &count, ranked.data());
    ranked.resize(count);
    const auto best = std::ranges::find_if(ranked, [](const cudnnConvolutionFwdAlgoPerf_t& choice) {
      const bool direct = choice.algo <= CUDNN_CONVOLUTION_FWD_ALGO_DIRECT;  // transforms lose precision
      return direct && choice.status == CUDNN_STATUS_SUCCESS && choice.determinism == CUDNN_DETERMINISTIC &&
             choice.memory <= kLibraryScratchBytes;
    });
    require(best != ranked.end(), "cuDNN has no algorithm for it");
    algorithm_ = best->algo;
    KILN_CUDNN(cudnnSetConvolutionMathType, conv_, best->mathType);
  }

  ConvSizes sizes_;
  std::mutex mutex_;  // a handle serves one thread at a time
  cudnnHandle_t handle_ = nullptr;
  cudnnTensorDescriptor_t x_ = nullptr, y_ = nullptr;
  cudnnFilterDescriptor_t w_ = nullptr;
  cudnnConvolutionDescriptor_t conv_ = nullptr;
  cudnnConvolutionFwdAlgo_t algorithm_{};
};

Tensor filter_with_channels_last(const Region& region) {
  const Strided array = region.operands[1].as_array().value();
  Extents shape;
  Extents strides;
  for (const i64 axis : channels_last(*region.anchor)) {
    shape.push_back(region.operands[1].shape[axis].value());
    strides.push_back(array.strides[axis].value());
  }
  return reference::gathered(shape, {region.buffers[array.buffer].constant, strides, array.offset.value()});
}

}  // namespace

std::vector<Proposal> cudnn_conv(const Problem& problem) {
  if (!problem.target.uses_cudnn || !is_worth_a_library(problem)) return {};
  const Node& conv = problem.anchor();
  const Region& region = problem.region;
  const Window window = Window::of(conv);
  const Strided x = region.operands[0].as_array().value();
  const Strided w = region.operands[1].as_array().value();
  const Extents order = channels_last(conv);
  const i64 largest =
      std::max(problem.typical_value(conv.inputs[0].size()), problem.typical_value(conv.result().size()));
  const auto is_dense = [&](int operand, const Strided& array) {
    return OperandNeed::dense(conv.inputs[operand].shape(), order).accepts(array) &&
           proves_multiple(array.offset, 8);
  };
  const bool repacks = FilterReader::can_read(region) && is_static(conv.inputs[1].shape());
  if (order.size() < 4 || order.size() > 5 || window.before != window.after || largest >= i64{1} << 31 ||
      !is_dense(0, x) || !(repacks || is_dense(1, w))) {
    return {};
  }

  const auto sizes_of = [&](const Shape& dims) {
    const Extents extents = typical_extents(problem, dims);
    return Sizes(extents.begin(), extents.end());
  };
  const auto convolution = std::make_shared<Convolution>(
      ConvSizes{conv.types[0].dtype == DType::F16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16,
                sizes_of(conv.inputs[0].shape()), sizes_of(conv.inputs[1].shape()),
                sizes_of(conv.types[0].shape), sizes_of(window.before), sizes_of(to_shape(window.strides)),
                sizes_of(to_shape(window.dilations)), static_cast<int>(conv.attrs.integer("groups"))});
  LibraryCall call{
      .addresses = {Address::of(region, x), repacks ? Address::packed(0) : Address::of(region, w)},
      .enqueue = [convolution](auto addresses, const Bindings&,
                               void* stream) { convolution->enqueue(addresses, stream); },
      .installed = [] { return cudnn_library() != nullptr; },
      .prepare = [convolution] { convolution->prepare(); }};
  std::vector<Proposal> proposals = propose_library_call(problem, "cudnn", std::move(call), order);
  if (repacks) proposals.front().packed = {filter_with_channels_last};
  return proposals;
}

}  // namespace kiln::cuda
#else
std::vector<kiln::cuda::Proposal> kiln::cuda::cudnn_conv(const Problem& /*problem*/) { return {}; }
#endif
