#include "backends/cuda/libraries/library_tactic.h"

#if __has_include(<cublasLt.h>)
#include <cublasLt.h>

#include <array>
#include <mutex>

#include "backends/cuda/device/entry_point.h"
#include "ir/builder.h"

namespace kiln::cuda {
namespace {

void* cublas_library() {
  static void* const kHandle = open_nvidia_library("libcublasLt.so.13", "cu13");
  return kHandle;
}

struct Cublas {
  Library library{cublas_library(), "cuBLASLt", "install cuBLAS 13, or set the knob cublas=0"};
  KILN_ENTRY_POINT(cublasLtCreate);
  KILN_ENTRY_POINT(cublasLtDestroy);
  KILN_ENTRY_POINT(cublasLtGetStatusString);
  KILN_ENTRY_POINT(cublasLtMatmul);
  KILN_ENTRY_POINT(cublasLtMatmulAlgoGetHeuristic);
  KILN_ENTRY_POINT(cublasLtMatmulDescCreate);
  KILN_ENTRY_POINT(cublasLtMatmulDescDestroy);
  KILN_ENTRY_POINT(cublasLtMatmulDescSetAttribute);
  KILN_ENTRY_POINT(cublasLtMatmulPreferenceCreate);
  KILN_ENTRY_POINT(cublasLtMatmulPreferenceDestroy);
  KILN_ENTRY_POINT(cublasLtMatmulPreferenceSetAttribute);
  KILN_ENTRY_POINT(cublasLtMatrixLayoutCreate);
  KILN_ENTRY_POINT(cublasLtMatrixLayoutDestroy);
  KILN_ENTRY_POINT(cublasLtMatrixLayoutSetAttribute);
};

const Cublas& cublas() {
  static const Cublas kCublas;
  return kCublas;
}

#define KILN_CUBLAS(function, ...)                                                                   \
  if (const cublasStatus_t status = cublas().function(__VA_ARGS__); status != CUBLAS_STATUS_SUCCESS) \
  fail(#function " failed: {}", cublas().cublasLtGetStatusString(status))
#define KILN_CUBLAS_SET(function, object, attribute, value) \
  KILN_CUBLAS(function, object, attribute, &(value), sizeof(value))

/// Lines of consecutive elements, which cuBLAS calls columns.
struct Matrices {
  i64 line_length, lines, pitch, batch_stride;
  bool lines_are_columns;  ///< of the matrix as kiln sees it
};

std::optional<Matrices> matrices_of(const Problem& problem, const Program& operand) {
  const Strided array = operand.as_array().value();
  const Extents shape = typical_extents(problem, operand.shape);
  const Extents strides = typical_extents(problem, array.strides);
  const std::size_t last = shape.size() - 1;
  const std::size_t along = strides[last] == 1 ? last : last - 1;
  const std::size_t across = along == last ? last - 1 : last;
  if (shape.size() > 3 || strides[along] != 1 || strides[across] < shape[along] || strides[0] < 0 ||
      !proves_multiple(array.offset, 8)) {
    return std::nullopt;
  }
  return Matrices{shape[along], shape[across], strides[across], shape.size() == 3 ? strides[0] : 0,
                  along != last};
}

/// cuBLAS is column-major, so it is asked for the transposed result: b' a'.
class Product {
 public:
  Product(cudaDataType type, i32 batch, std::array<Matrices, 3> b_a_result)
      : type_(type), batch_(batch), matrices_(b_a_result) {}
  Product(const Product&) = delete;
  Product& operator=(const Product&) = delete;
  ~Product() {
    if (!handle_) return;
    for (cublasLtMatrixLayout_t layout : layouts_) cublas().cublasLtMatrixLayoutDestroy(layout);
    cublas().cublasLtMatmulPreferenceDestroy(preference_);
    cublas().cublasLtMatmulDescDestroy(operation_);
    cublas().cublasLtDestroy(handle_);
  }

  void prepare() {
    const std::scoped_lock lock(mutex_);
    if (handle_) return;
    KILN_CUBLAS(cublasLtCreate, &handle_);
    KILN_CUBLAS(cublasLtMatmulDescCreate, &operation_, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    for (int i = 0; i < 3; ++i) {
      const Matrices& m = matrices_[i];
      KILN_CUBLAS(cublasLtMatrixLayoutCreate, &layouts_[i], type_, m.line_length, m.lines, m.pitch);
      KILN_CUBLAS_SET(cublasLtMatrixLayoutSetAttribute, layouts_[i], CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
                      batch_);
      KILN_CUBLAS_SET(cublasLtMatrixLayoutSetAttribute, layouts_[i],
                      CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, m.batch_stride);
      if (i == 2) continue;
      const i32 transposition = m.lines_are_columns ? CUBLAS_OP_T : CUBLAS_OP_N;
      KILN_CUBLAS_SET(cublasLtMatmulDescSetAttribute, operation_,
                      i == 0 ? CUBLASLT_MATMUL_DESC_TRANSA : CUBLASLT_MATMUL_DESC_TRANSB, transposition);
    }
    choose_algorithm();
  }

  /// The addresses are those of b, a, the scratch memory and the result.
  void enqueue(std::span<void* const> addresses, void* stream) const {
    const float one = 1;
    const float zero = 0;
    KILN_CUBLAS(cublasLtMatmul, handle_, operation_, &one, addresses[0], layouts_[0], addresses[1],
                layouts_[1], &zero, addresses[3], layouts_[2], addresses[3], layouts_[2], &choice_.algo,
                addresses[2], kLibraryScratchBytes, static_cast<cudaStream_t>(stream));
  }

 private:
  void choose_algorithm() {
    const u64 scratch = kLibraryScratchBytes;
    const u32 alignment = kBufferAlignment;
    const u32 wide_sums_in_fixed_order = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    KILN_CUBLAS(cublasLtMatmulPreferenceCreate, &preference_);
    KILN_CUBLAS_SET(cublasLtMatmulPreferenceSetAttribute, preference_,
                    CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, scratch);
    KILN_CUBLAS_SET(cublasLtMatmulPreferenceSetAttribute, preference_,
                    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment);
    KILN_CUBLAS_SET(cublasLtMatmulPreferenceSetAttribute, preference_,
                    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment);
    KILN_CUBLAS_SET(cublasLtMatmulPreferenceSetAttribute, preference_,
                    CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, wide_sums_in_fixed_order);
    int count = 0;
    KILN_CUBLAS(cublasLtMatmulAlgoGetHeuristic, handle_, operation_, layouts_[0], layouts_[1], layouts_[2],
                layouts_[2], preference_, 1, &choice_, &count);
    require(count > 0, "cuBLASLt has no algorithm for it");
  }

  cudaDataType type_;
  i32 batch_;
  std::array<Matrices, 3> matrices_;
  std::mutex mutex_;
  cublasLtHandle_t handle_ = nullptr;
  cublasLtMatmulDesc_t operation_ = nullptr;
  cublasLtMatmulPreference_t preference_ = nullptr;
  std::array<cublasLtMatrixLayout_t, 3> layouts_{};
  cublasLtMatmulHeuristicResult_t choice_{};
};

}  // namespace

std::vector<Proposal> cublas_matmul(const Problem& problem) {
  if (!problem.target.uses_cublas || !is_worth_a_library(problem)) return {};
  const Region& region = problem.region;
  const std::optional<Matrices> a = matrices_of(problem, region.operands[0]);
  const std::optional<Matrices> b = matrices_of(problem, region.operands[1]);
  if (!a || !b) return {};

  const Value result = problem.anchor().result();
  const i64 rows = problem.typical_value(result.dim(-2));
  const i64 columns = problem.typical_value(result.dim(-1));
  const auto product =
      std::make_shared<Product>(result.dtype() == DType::F16 ? CUDA_R_16F : CUDA_R_16BF,
                                result.rank() == 3 ? problem.typical_value(result.dim(0)) : 1,
                                std::array{*b, *a, Matrices{columns, rows, columns, rows * columns}});
  LibraryCall call{.addresses = {Address::of(region, region.operands[1].as_array().value()),
                                 Address::of(region, region.operands[0].as_array().value())},
                   .enqueue = [product](auto addresses, const Bindings&,
                                        void* stream) { product->enqueue(addresses, stream); },
                   .installed = [] { return cublas_library() != nullptr; },
                   .prepare = [product] { product->prepare(); }};
  return propose_library_call(problem, "cublas", std::move(call), axis_range(0, result.rank()));
}

}  // namespace kiln::cuda
#else
std::vector<kiln::cuda::Proposal> kiln::cuda::cublas_matmul(const Problem& /*problem*/) { return {}; }
#endif
