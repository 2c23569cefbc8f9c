#include "backends/cuda/families/plain_product.h"

#include <algorithm>

#include "backends/cuda/families/lines.h"
#include "backends/cuda/families/programs.h"
#include "backends/cuda/products/fused_ops.h"
#include "backends/cuda/products/tactics.h"
#include "base/dispatch.h"
#include "compiler/index_map.h"
#include "ir/builder.h"

namespace kiln::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kSide = 64;
constexpr int kWidth = 4;

/// a is over [batch, m, k], b over [batch, n, k], and the epilogue over [batch, m, n].
struct Product {
  Program a, b, epilogue;
  bool a_along_depth, b_along_depth, store_along_n;
};

i64 fastest_axis(const Problem& problem, const Program& program) {
  return program.memory_order(problem.typical).back();
}

DType sum_type(const Problem& problem) {
  const DType result = problem.anchor().types[0].dtype;
  return problem.anchor().inputs[0].dtype() == DType::F64 && is_float(result) ? DType::F64
                                                                              : compute_type(result);
}

void add_tiled(CallBuilder& builder, const Problem& problem, const Product& product, int squares_m,
               int squares_n) {
  const Shape& shape = product.epilogue.shape;
  const Dim m_tiles = ceil_div(shape[1], squares_m * kSide);
  const Dim n_tiles = ceil_div(shape[2], squares_n * kSide);
  const Dim blocks = shape[0] * m_tiles * n_tiles;

  // Larger patches read less shared memory for each product. Whole waves of blocks run, however empty.
  constexpr double kSliceLatency = 0.6e-6 / 16;
  const double efficiency = squares_m * squares_n == 1 ? 0.35 : squares_n == 1 ? 0.45 : 0.55;
  const auto waves = static_cast<double>(ceil_div(problem.typical_value(blocks), problem.target.sm_count));
  const double step = waves * problem.target.sm_count * 2 * squares_m * squares_n * kSide * kSide /
                      (problem.target.f32_flops * efficiency);
  builder.proposal = {fmt::format("plain {}x{}", squares_m * kSide, squares_n * kSide),
                      problem.estimate(0.7) + static_cast<double>(problem.typical_value(product.a.shape[2])) *
                                                  std::max(step, kSliceLatency)};

  builder.limit_only_extents();
  if (!builder.wide()) builder.assume(is_less(blocks, kMaxNarrowIndex));
  const int store_axis = product.store_along_n ? 2 : 1;
  KernelCall& call =
      builder.add_call("plain_product.cuh", "plain_product",
                       {{"Sum", sum_type(problem)},
                        {"kSquaresM", squares_m},
                        {"kSquaresN", squares_n},
                        {"kAAlongDepth", product.a_along_depth},
                        {"kBAlongDepth", product.b_along_depth},
                        {"kStoreAlongN", product.store_along_n}},
                       {builder.print(product.a, product.a_along_depth ? 2 : 1, kWidth),
                        builder.print(product.b, product.b_along_depth ? 2 : 1, kWidth),
                        builder.print(product.epilogue, store_axis,
                                      builder.useful_width(product.epilogue, store_axis, kWidth))});
  call.arguments.push_back(
      arg::structure({builder.index(shape[1]), builder.index(shape[2]), builder.index(product.a.shape[2]),
                      builder.divisor(m_tiles), builder.divisor(n_tiles)}));
  call.grid[0] = blocks;
  call.threads = kThreads;
}

/// Each result as a reduction of its own, which suits products too thin or too small to fill the device with
/// tiles.
std::vector<Proposal> as_reduction(const Problem& problem, const Product& product) {
  constexpr i64 kMostRereads = 8;
  constexpr double kSmallFlops = 3e7;
  const Extents typical = evaluate(product.epilogue.shape, problem.typical);
  const i64 rereads = std::min(typical[1], typical[2]);
  if (rereads > kMostRereads && problem.region.flops(problem.typical) > kSmallFlops) return {};

  Shape shape = product.epilogue.shape;
  shape.push_back(product.a.shape[2]);
  Program terms = Program::over(shape);
  const DType dtype = sum_type(problem);
  const auto add_factor = [&](const Program& operand, int row_axis) {
    const int value = add_program(
        terms, operand.reindexed(shape, [&](const Shape& i) { return Shape{i[0], i[row_axis], i[3]}; }));
    return add_scalar(terms, ScalarOp::Cast, dtype, {value});
  };
  const std::vector<int> factors{add_factor(product.a, 1), add_factor(product.b, 2)};
  terms.result = add_scalar(terms, ScalarOp::Mul, dtype, factors);
  shape.back() = 1;
  const Program epilogue =
      product.epilogue.reindexed(shape, [](const Shape& i) { return Shape{i[0], i[1], i[2]}; });

  std::vector<Proposal> proposals = propose_reduction(problem, terms, {3}, ScalarOp::Add, epilogue, false);
  for (Proposal& proposal : proposals) {
    proposal.name.insert(0, "plain ");
    proposal.estimated_seconds += problem.region.flops(problem.typical) / (0.06 * problem.target.f32_flops);
  }
  return proposals;
}

std::vector<Proposal> propose(const Problem& problem, const Product& product) {
  std::vector<Proposal> proposals = propose_variants(
      problem, true, [&](CallBuilder& builder) { add_tiled(builder, problem, product, 1, 1); });
  append(proposals, as_reduction(problem, product));
  const Extents typical = evaluate(product.epilogue.shape, problem.typical);
  const int squares_n = typical[2] > kSide ? 2 : 1;
  const bool fills_device =
      typical[0] * ceil_div(typical[1], 2 * kSide) * ceil_div(typical[2], squares_n * kSide) >=
      problem.target.sm_count / 2;
  if (fills_device && bytes_of(sum_type(problem)) <= 4) {
    append(proposals, propose_variants(problem, false, [&](CallBuilder& builder) {
             add_tiled(builder, problem, product, 2, squares_n);
           }));
  }
  return proposals;
}

/// A convolution's axes as a product's: the batch is the group, m the pixel, n the filter, and k is (taps...,
/// channel).
class ConvAxes {
 public:
  explicit ConvAxes(const Node& conv) : window_(Window::of(conv)), groups_(conv.attrs.integer("groups")) {
    const Shape& result = conv.types[0].shape;
    const Shape& filter = conv.inputs[1].shape();
    pixels_ = result;
    pixels_.erase(pixels_.begin() + 1);
    depth_.assign(filter.begin() + 2, filter.end());
    depth_.push_back(filter[1]);
    filters_ = filter[0] / groups_;
  }

  Program input(const Program& x) const {
    Shape inside;
    Program patches = x.reindexed({groups_, product(pixels_), product(depth_)}, [&](const Shape& i) {
      const Shape pixel = delinearize(i[1], pixels_);
      const Shape tap = delinearize(i[2], depth_);
      Shape index{pixel[0], i[0] * depth_.back() + tap.back()};
      for (std::size_t axis = 0; axis + 1 < tap.size(); ++axis) {
        index.push_back(pixel[axis + 1] * window_.strides[axis] + tap[axis] * window_.dilations[axis] -
                        window_.before[axis]);
        if (window_.before[axis] != 0 || window_.after[axis] != 0)
          require_inside(inside, index.back(), x.shape[axis + 2]);
      }
      return index;
    });
    return padded(std::move(patches), inside, Tensor::zeros(x.code[x.result].dtype, {}));
  }

  Program filter(const Program& w) const {
    return w.reindexed({groups_, filters_, product(depth_)}, [&](const Shape& i) {
      Shape index = delinearize(i[2], depth_);
      index.insert(index.begin(), {i[0] * filters_ + i[1], index.back()});
      index.pop_back();
      return index;
    });
  }

  Program result(const Program& epilogue) const {
    return epilogue.reindexed({groups_, product(pixels_), filters_}, [&](const Shape& i) {
      Shape index = delinearize(i[1], pixels_);
      index.insert(index.begin() + 1, i[0] * filters_ + i[2]);
      return index;
    });
  }

 private:
  Window window_;
  Dim groups_, filters_;
  Shape pixels_, depth_;
};

OperandNeed conv_need(const Node& node, int operand, const Target& /*target*/) {
  return OperandNeed::dense(node.inputs[operand].shape(), channels_last(node));
}

// For the products that no family of tensor-core kernels takes.

const FamilyRegistration kConvs({.op = &ops::kConv,
                                 .priority = -1,
                                 .rules = {take_in_squeeze},
                                 .need = conv_need,
                                 .result_order = channels_last,
                                 .tactics = {plain_conv, few_rows_product}});

}  // namespace

std::vector<Proposal> plain_matmul(const Problem& problem) {
  const Program& a = problem.region.operands[0];
  const Program& b = problem.region.operands[1];
  const Program& epilogue = problem.region.epilogue;
  const i64 last = std::ssize(a.shape) - 1;
  const Extents batch = axis_range(0, last - 1);
  return propose(problem,
                 {a.regrouped({batch, {last - 1}, {last}}), b.regrouped({batch, {last}, {last - 1}}),
                  epilogue.regrouped({batch, {last - 1}, {last}}), fastest_axis(problem, a) != last - 1,
                  fastest_axis(problem, b) != last, fastest_axis(problem, epilogue) != last - 1});
}

std::vector<Proposal> plain_conv(const Problem& problem) {
  const Program& x = problem.region.operands[0];
  const Program& w = problem.region.operands[1];
  const Program& epilogue = problem.region.epilogue;
  const ConvAxes axes(problem.anchor());
  return propose(problem,
                 {axes.input(x), axes.filter(w), axes.result(epilogue), fastest_axis(problem, x) == 1,
                  fastest_axis(problem, w) != 0, fastest_axis(problem, epilogue) == 1});
}

}  // namespace kiln::cuda
