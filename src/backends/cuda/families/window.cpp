// Pooling, and convolution with few channels to a group, over one or two axes.
#include <algorithm>
#include <cmath>

#include "backends/cuda/families/call_builder.h"
#include "backends/cuda/families/depthwise_mma.h"
#include "backends/cuda/families/programs.h"
#include "backends/cuda/libraries/library_tactic.h"
#include "backends/cuda/products/product.h"
#include "base/dispatch.h"
#include "compiler/index_map.h"
#include "compiler/layout.h"
#include "ir/builder.h"

namespace kiln::cuda {
namespace {

constexpr int kThreads = 128;
constexpr i64 kMostTaps = 32;  // along one axis
constexpr int kMostPixels = 8;
constexpr i64 kMostGroupChannels = 4;
/// With fewer, a row of pixels coalesces better than a pixel's channels do.
constexpr i64 kLeastChannelsLast = 8;

Shape taps_of(const Node& node) {
  if (node.is(ops::kPool)) return node.attrs.dims("taps");
  return {node.inputs[1].shape().begin() + 2, node.inputs[1].shape().end()};
}

bool has_small_window(const Node& node) {
  const Shape taps = taps_of(node);
  return taps.size() <= 2 && node.result().dim(1).is_static() &&
         std::ranges::all_of(taps,
                             [](const Dim& size) { return size.is_static() && size.value() <= kMostTaps; });
}

/// A pool over the whole image is better off as a reduction.
bool takes_pool(const Node& node, const Target& /*target*/) {
  const bool global = product(std::span(node.result().shape()).subspan(2)) == 1;
  return has_small_window(node) && !(global && product(taps_of(node)).value() > 16);
}

/// As in ResNeXt. Multiplied eight at a time, such groups waste most of the products and are still faster.
bool has_groups_for_tensor_cores(const Node& conv, const Target& target) {
  return conv.inputs[1].dim(1) == kMostGroupChannels && conv.attrs.integer("groups") % 8 == 0 &&
         conv.result().dim(1) == conv.inputs[0].dim(1) && is_half(conv.inputs[0].dtype()) &&
         runs_on_tensor_cores(conv, target);
}

bool takes_conv(const Node& node, const Target& target) {
  const Dim& group_channels = node.inputs[1].dim(1);
  const DType operands = node.inputs[0].dtype();
  return has_small_window(node) && is_float(operands) &&
         compute_type(operands) == compute_type(node.types[0].dtype) && group_channels.is_static() &&
         group_channels.value() <= kMostGroupChannels && !has_groups_for_tensor_cores(node, target) &&
         (node.attrs.integer("groups") > 1 || node.result().dim(1) == 1);
}

/// Then elementwise work before the window costs little more inside it than as a kernel of its own.
bool reads_each_about_once(const Node& node) {
  constexpr i64 kMostReads = 3;
  return product(taps_of(node)).value() <= kMostReads * product(to_shape(Window::of(node).strides)).value();
}

OperandNeed need(const Node& node, int operand, const Target& /*target*/) {
  const int rank = node.result().rank();
  Extents order = axis_range(2, rank);
  const i64 vector = kBufferAlignment / static_cast<i64>(bytes_of(node.inputs[operand].dtype()));
  const bool few = node.inputs[0].dim(1).bounds().high < kLeastChannelsLast;
  if (operand == 1) {
    order.insert(order.begin(), 1);
    order.push_back(0);
    if (few || proves_multiple(node.inputs[1].dim(0), vector))
      return OperandNeed::dense(node.inputs[1].shape(), order);
    const Layout layout{order, vector};
    const auto accepts = [wanted = layout.place(node.inputs[1].shape()).strides](const Strided& array) {
      return array.strides == wanted;
    };
    return {true, accepts, order, vector};
  }
  order.insert(order.begin(), 0);
  order.push_back(1);
  const bool from_caller = reads_only_sources(node.inputs[0]);
  // Turning planes into pixels first pays, unless that moves far more than the window leaves to store.
  const bool on_planes = from_caller && node.is(ops::kPool) && reads_each_about_once(node);
  return {.in_memory = true,
          .accepts = [any = few || on_planes](const Strided& array) { return any || array.strides[1] == 1; },
          .order = order,
          .pitch_multiple = few ? 1 : vector,
          .may_compute = reads_each_about_once(node) && (on_planes || !from_caller)};
}

/// The region as kernels/window.cuh sees it. One spatial axis becomes the second of two.
struct Geometry {
  explicit Geometry(const Problem& problem)
      : window(Window::of(problem.anchor())), taps(evaluate(taps_of(problem.anchor()))) {
    const Node& node = problem.anchor();
    const bool flat = taps.size() == 1;
    if (flat) {
      window = {
          {1, window.strides[0]}, {1, window.dilations[0]}, {0, window.before[0]}, {0, window.after[0]}};
      taps.insert(taps.begin(), 1);
    }
    const auto height = [&](const Program& program) { return flat ? 1 : program.shape[2]; };
    const auto place = [&](const Dim& first, const Dim& second, const Dim& y, const Dim& x) {
      return flat ? Shape{first, second, x} : Shape{first, second, y, x};
    };
    const Program& x = problem.region.operands[0];
    const Program& result = problem.region.epilogue;
    channels = result.shape[1].value();
    const i64 groups = node.is(ops::kConv) ? node.attrs.integer("groups") : channels;
    group_channels = x.shape[1].value() / groups;
    planar = node.is(ops::kPool) && x.memory_order(problem.typical).back() != 1;

    const Shape size{height(x), x.shape.back()};
    // The last tile of a row may reach past the padding.
    const Shape overhang{0, taps[1] > window.strides[1] ? kMostPixels * window.strides[1] : 0};
    const auto padded_size = [&](int axis) {
      return window.before[axis] + size[axis] + window.after[axis] + overhang[axis];
    };
    Shape inside;
    input = x.reindexed({x.shape[0], group_channels, padded_size(0), padded_size(1), channels},
                        [&](const Shape& i) {
                          for (int axis = 0; axis < 2; ++axis)
                            require_inside(inside, i[axis + 2] - window.before[axis], size[axis]);
                          return place(i[0], i[4] / (channels / groups) * group_channels + i[1],
                                       i[2] - window.before[0], i[3] - window.before[1]);
                        });
    const bool is_max = node.is(ops::kPool) && node.attrs.text("kind") == "max";
    input = padded(std::move(input), inside,
                   identity_of(is_max ? ScalarOp::Max : ScalarOp::Add, node.inputs[0].dtype()));
    epilogue = result.reindexed({x.shape[0], height(result), result.shape.back(), channels},
                                [&](const Shape& i) { return place(i[0], i[3], i[1], i[2]); });
    if (node.is(ops::kConv)) {
      filter =
          problem.region.operands[1].reindexed({group_channels, taps[0], taps[1], channels},
                                               [&](const Shape& i) { return place(i[3], i[0], i[1], i[2]); });
    }
  }

  Window window;
  Extents taps;
  i64 channels = 0, group_channels = 0;
  bool planar = false;  ///< the input is; neighbouring threads then take neighbouring pixels of one channel
  Program input, filter, epilogue;
};

struct Tile {
  int width, pixels;
};

/// The vectors in a slab: a divisor of all, as near to 128 bytes as there is.
i64 slab_vectors(i64 vectors, i64 vector_bytes) {
  const auto misfit = [&](i64 count) {
    return count * vector_bytes < 128 ? 128.0 / static_cast<double>(count * vector_bytes)
                                      : static_cast<double>(count * vector_bytes) / 192;
  };
  i64 best = vectors;
  for (i64 count = 1; count < std::min<i64>(vectors, kThreads); ++count) {
    if (vectors % count == 0 && misfit(count) < misfit(best)) best = count;
  }
  return best;
}

i64 columns_of(const Geometry& geometry, Tile tile) {
  return (tile.pixels - 1) * geometry.window.strides[1] + geometry.taps[1];
}

Dim thread_count(const Geometry& geometry, Tile tile) {
  const Shape& shape = geometry.epilogue.shape;
  return shape[0] * shape[1] * ceil_div(shape[2], tile.pixels) * ceil_div(geometry.channels, tile.width);
}

/// Whether a thread has registers for all that it loads.
bool fetches_all(const Problem& problem, const Geometry& geometry, Tile tile) {
  constexpr i64 kMostHeldBytes = 420;
  const i64 loads = geometry.taps[0] * (columns_of(geometry, tile) + geometry.taps[1]);
  const i64 bytes =
      std::max<i64>(4, tile.width * static_cast<i64>(bytes_of(problem.anchor().inputs[0].dtype())));
  return geometry.group_channels == 1 && loads * bytes <= kMostHeldBytes;
}

/// Moving the data and issuing all instructions mostly overlap; one thread's own time comes on top.
double estimate(const Problem& problem, const Geometry& geometry, Tile tile) {
  const auto columns = static_cast<double>(columns_of(geometry, tile));
  const auto taps_x = static_cast<double>(geometry.taps[1]);
  const double row = (columns + taps_x) * (3 + tile.width) + taps_x * tile.pixels * tile.width;
  const double instructions = 60 + row * static_cast<double>(geometry.taps[0] * geometry.group_channels) +
                              8.0 * tile.pixels * tile.width;
  const auto threads = static_cast<double>(problem.typical_value(thread_count(geometry, tile)));
  const double moving = problem.estimate(0.95);
  const double issuing = instructions * threads / (0.42 * problem.target.f32_flops);
  const auto round_trips = static_cast<double>(fetches_all(problem, geometry, tile) ? 0 : geometry.taps[0]);
  return std::hypot(moving, issuing) + 0.3e-9 * instructions + 0.25e-6 * round_trips;
}

void add_window_call(CallBuilder& builder, const Problem& problem, const Geometry& geometry, Tile tile) {
  const Node& node = problem.anchor();
  const Window& window = geometry.window;
  const Shape& shape = geometry.epilogue.shape;
  const bool is_pool = node.is(ops::kPool);
  const bool rows_near = geometry.channels >= kLeastChannelsLast && !geometry.planar;
  builder.proposal = {fmt::format("{} {}x{}", is_pool ? "pool" : "depthwise", tile.pixels, tile.width),
                      estimate(problem, geometry, tile)};

  std::vector<ProgramCode> programs{builder.print(geometry.input, -1, tile.width),
                                    builder.print(geometry.epilogue, -1, tile.width)};
  if (!is_pool) programs.insert(programs.begin() + 1, builder.print(geometry.filter, -1, tile.width));
  KernelCall& call = builder.add_call("window.cuh", is_pool ? "pool" : "depthwise",
                                      {{"Index", builder.wide() ? DType::I64 : DType::I32},
                                       {"Value", compute_type(node.inputs[0].dtype())},
                                       {"kThreads", kThreads},
                                       {"kWidth", tile.width},
                                       {"kPixels", tile.pixels},
                                       {"kWholeTiles", proves_multiple(shape[2], tile.pixels)},
                                       {"kRowsNear", rows_near},
                                       {"kTapsY", geometry.taps[0]},
                                       {"kTapsX", geometry.taps[1]},
                                       {"kStrideY", window.strides[0]},
                                       {"kStrideX", window.strides[1]},
                                       {"kDilationY", window.dilations[0]},
                                       {"kDilationX", window.dilations[1]},
                                       {"kFetchAll", fetches_all(problem, geometry, tile)},
                                       {"kGrouped", geometry.group_channels != 1},
                                       {"kMean", is_pool && node.attrs.text("kind") == "mean"}},
                                      programs);
  const i64 vectors = ceil_div(geometry.channels, tile.width);
  const i64 vector_bytes = tile.width * static_cast<i64>(bytes_of(node.inputs[0].dtype()));
  const i64 slab = geometry.planar ? 1 : slab_vectors(vectors, vector_bytes);
  const Dim tiles = ceil_div(shape[2], tile.pixels);
  call.arguments.push_back(arg::structure(
      {builder.index(thread_count(geometry, tile)), builder.divisor(slab),
       builder.divisor(rows_near ? shape[1] : tiles), builder.divisor(rows_near ? tiles : shape[1]),
       builder.divisor(vectors / slab), builder.index(shape[2]), builder.index(geometry.group_channels)}));
  call.grid[0] = ceil_div(thread_count(geometry, tile), kThreads);
  call.threads = kThreads;
}

std::vector<Tile> tiles_for(const Problem& problem, const Geometry& geometry) {
  constexpr i64 kMostValues = 100;  // in registers: a row of input and the results
  int widest = geometry.channels < kLeastChannelsLast || geometry.planar ? 1 : full_width(geometry.input, 4);
  // The last vector may be partly empty, where the input's pixels are padded to whole ones.
  while (geometry.channels % widest != 0 && vector_use(geometry.input, {.width = widest}).load_width < widest)
    widest /= 2;
  const i64 output_width = problem.typical_value(geometry.epilogue.shape[2]);
  const bool overlapping = geometry.window.dilations[1] == 1 && geometry.window.strides[1] < geometry.taps[1];

  std::vector<Tile> tiles;
  for (int width = widest; width >= 1 && (tiles.empty() || width >= std::max(widest / 4, 2)); width /= 2) {
    for (const int pixels : {1, 2, 4, output_width % 7 == 0 ? 7 : kMostPixels}) {
      const bool suits = pixels == 1 || (overlapping && pixels <= output_width);
      if (suits && (columns_of(geometry, {width, pixels}) + pixels) * width <= kMostValues)
        tiles.push_back({width, pixels});
    }
  }
  return tiles;
}

std::vector<Proposal> sliding_window(const Problem& problem) {
  const Geometry geometry(problem);
  std::vector<Tile> tiles = tiles_for(problem, geometry);
  std::ranges::stable_sort(tiles, {}, [&](Tile tile) { return estimate(problem, geometry, tile); });
  std::vector<Proposal> proposals;
  for (const Tile tile : tiles) {
    append(proposals, propose_variants(problem, proposals.empty(), [&](CallBuilder& builder) {
             add_window_call(builder, problem, geometry, tile);
           }));
  }
  return proposals;
}

const FamilyRegistration kPools(
    {.op = &ops::kPool, .takes = takes_pool, .need = need, .tactics = {sliding_window}});
const FamilyRegistration kDepthwise({.op = &ops::kConv,
                                     .takes = takes_conv,
                                     .priority = 2,
                                     .need = need,
                                     .tactics = {sliding_window, depthwise_mma, cudnn_conv}});

}  // namespace
}  // namespace kiln::cuda
