#include "runtime/input_shapes.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "compiler/size_rules.h"
#include "ir/ops.h"

namespace kiln::runtime {
namespace {

std::string text_of(const Shape& shape) {
  return shape.empty() ? "scalar" : fmt::to_string(fmt::join(shape, "x"));
}

/// The first input whose shape the profile does not allow, or -1.
int first_outside(const Graph& graph, const std::vector<Extents>& shapes, const Profile& profile) {
  for (int input = 0; input < shapes.size(); ++input) {
    const auto range = profile.shapes.find(graph.inputs()[input].name);
    if (range != profile.shapes.end() && !range->second.contains(shapes[input])) return input;
  }
  return -1;
}

void require_in_a_profile(const Graph& graph, const std::vector<Extents>& shapes,
                          std::span<const Profile> profiles) {
  const auto fits = [&](const Profile& profile) { return first_outside(graph, shapes, profile) < 0; };
  if (profiles.empty() || std::ranges::any_of(profiles, fits)) return;

  std::vector<std::string> misses;
  std::string remedy;
  for (const Profile& profile : profiles) {
    const int input = first_outside(graph, shapes, profile);
    const std::string& name = graph.inputs()[input].name;
    const Extents& shape = shapes[input];
    ExtentRange range = profile.shapes.at(name);
    misses.push_back(
        fmt::format("input '{}': shape {} is outside the engine's range {}", name, shape_text(shape), range));
    if (!remedy.empty() || range.min.size() != shape.size() || range.max.size() != shape.size()) continue;
    // Where a range allows one size, there is no telling whether the model allows others.
    bool was_open = true;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      was_open = was_open && (range.min[axis] < range.max[axis] || range.min[axis] == shape[axis]);
      range.min[axis] = std::min(range.min[axis], shape[axis]);
      range.max[axis] = std::max(range.max[axis], shape[axis]);
    }
    remedy = fmt::format("{}rebuild with --shape {}={}", was_open ? "" : "if the model takes that shape, ",
                         name, range);
  }
  if (misses.size() == 1) throw Error(misses.front(), remedy);
  throw Error(
      fmt::format("the shapes fit none of the {} profiles:\n  {}", misses.size(), fmt::join(misses, "\n  ")),
      remedy);
}

[[noreturn]] void fail_to_fit(const Graph& graph, const std::vector<Extents>& shapes, int input, int axis) {
  const auto& [name, value] = graph.inputs()[input];
  const Dim& size = value.dim(axis);
  for (int earlier = 0; earlier <= input && size.as_symbol(); ++earlier) {
    const Shape& other = graph.inputs()[earlier].value.shape();
    const auto other_axis = std::ranges::find(other, size) - other.begin();
    if (other_axis == other.size()) continue;
    fail("size '{}' is {} on axis {} of input '{}', but {} on axis {} of input '{}'", size,
         shapes[earlier][other_axis], other_axis, graph.inputs()[earlier].name, shapes[input][axis], axis,
         name);
  }
  fail("input '{}' has shape {}, but the engine takes {}", name, shape_text(shapes[input]),
       text_of(value.shape()));
}

/// A batch of one, and for the other axes what makes an ordinary picture or sequence.
i64 usual_extent(const Shape& shape, int axis) {
  constexpr double kMostElements = 1 << 20;
  if (axis == 0 && shape.size() > 1) return 1;
  double room = kMostElements;
  int open_axes = 0;
  for (std::size_t other = 0; other < shape.size(); ++other) {
    if (shape[other].is_static()) {
      room /= static_cast<double>(std::max<i64>(shape[other].value(), 1));
    } else if (other > 0 || shape.size() == 1) {
      ++open_axes;
    }
  }
  const auto share = static_cast<u64>(std::max(std::pow(room, 1.0 / open_axes), 1.0));
  return std::min<i64>(std::bit_floor(share), shape.size() > 3 ? 256 : 128);
}

/// Binds the symbols of the inputs for which the profile has a range.
Bindings profiled_sizes(const Graph& graph, const Profile& profile, Extents ExtentRange::* point) {
  Bindings sizes;
  for (const auto& [name, value] : graph.inputs()) {
    const auto range = profile.shapes.find(name);
    if (range == profile.shapes.end()) continue;
    const Extents& shape = range->second.*point;
    require(shape.size() == value.rank(), "input '{}' has {} axes, unlike its range {}", name, value.rank(),
            range->second);
    for (int axis = 0; axis < value.rank(); ++axis) {
      const Dim& size = value.dim(axis);
      if (!size.as_symbol() || compiler::all_bound(size, sizes)) continue;
      sizes.set(size, std::clamp(shape[axis], size.bounds().low, size.bounds().high));
    }
  }
  return sizes;
}

}  // namespace

Bindings bind_input_shapes(const Graph& graph, const std::vector<Extents>& shapes,
                           std::span<const Profile> profiles) {
  for (int input = 0; input < shapes.size(); ++input) {
    const auto& [name, value] = graph.inputs()[input];
    if (shapes[input].size() == value.rank()) continue;
    fail("input '{}' has {} axes ({}), but the engine takes {} ({})", name, shapes[input].size(),
         shape_text(shapes[input]), value.rank(), text_of(value.shape()));
  }
  require_in_a_profile(graph, shapes, profiles);

  Bindings sizes;
  for (int input = 0; input < shapes.size(); ++input) {
    const auto& [name, value] = graph.inputs()[input];
    for (int axis = 0; axis < value.rank(); ++axis) {
      const Atom* symbol = value.dim(axis).as_symbol();
      if (!symbol || sizes.find(*symbol)) continue;
      const i64 extent = shapes[input][axis];
      require(extent >= symbol->bounds.low && extent <= symbol->bounds.high,
              "input '{}': size '{}' is {}, outside its range of {} to {}", name, symbol->name, extent,
              symbol->bounds.low, symbol->bounds.high);
      sizes.set(value.dim(axis), extent);
    }
  }
  for (int input = 0; input < shapes.size(); ++input) {
    const Shape& wanted = graph.inputs()[input].value.shape();
    for (int axis = 0; axis < wanted.size(); ++axis) {
      if (wanted[axis].evaluate(sizes) != shapes[input][axis]) fail_to_fit(graph, shapes, input, axis);
    }
  }
  return sizes;
}

Bindings sizes_at(const Graph& graph, const Profile& profile, Extents ExtentRange::* point) {
  Bindings sizes = profiled_sizes(graph, profile, point);
  Shape open;
  for (const Port& input : graph.inputs()) {
    for (int axis = 0; axis < input.value.rank(); ++axis) {
      const Dim& size = input.value.dim(axis);
      if (!size.as_symbol() || compiler::all_bound(size, sizes)) continue;
      sizes.set(size,
                std::clamp(usual_extent(input.value.shape(), axis), size.bounds().low, size.bounds().high));
      open.push_back(size);
    }
  }
  if (!open.empty()) compiler::satisfy(compiler::conditions_of(graph, sizes), open, sizes);
  return sizes;
}

std::vector<Bindings> tuning_sizes(const Graph& graph, std::vector<Profile> profiles) {
  for (const Profile& profile : profiles) {
    const Bindings usual = profiled_sizes(graph, profile, &ExtentRange::opt);
    for (const auto& node : graph.nodes()) {
      if (!node->is(ops::kCheck)) continue;
      const Dim& condition = node->attrs.dim("condition");
      const auto known = [&](const Dim& dim) { return compiler::all_bound(dim, usual); };
      if (!known(condition) || !std::ranges::all_of(node->attrs.dims("values"), known) ||
          condition.evaluate(usual))
        continue;
      throw Error("the model does not take the shapes to be tuned for: " + failed_check(*node, usual).cause(),
                  "change OPT in --shape NAME=MIN:OPT:MAX");
    }
  }
  if (profiles.empty()) profiles.emplace_back();
  std::vector<Bindings> buckets;
  for (const auto point : {&ExtentRange::opt, &ExtentRange::min, &ExtentRange::max}) {
    for (const Profile& profile : profiles) {
      Bindings sizes = sizes_at(graph, profile, point);
      if (std::ranges::count(buckets, sizes) == 0) buckets.push_back(std::move(sizes));
    }
  }
  return buckets;
}

}  // namespace kiln::runtime
