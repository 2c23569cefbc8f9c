// Products on oneDNN. It writes the sums of a band of rows at a time, and the epilogue follows while they are
// in cache.
#include "backends/cpu/tactics/onednn.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <numeric>

#include "backends/cpu/onednn/library.h"
#include "backends/cpu/simd/panel_product.h"
#include "backends/cpu/tactics/sliding.h"
#include "backends/cpu/tactics/sum_epilogue.h"
#include "base/mapped_file.h"
#include "base/module.h"
#include "ir/builder.h"

namespace kiln::cpu {
namespace {

using ProductPtr = std::shared_ptr<const OnednnProduct>;

MakeOnednnProduct* open_onednn() {
  static const auto kEntry =
      reinterpret_cast<MakeOnednnProduct*>(module_symbol("onednn", "kiln_onednn_product"));
  return kEntry;
}

Extents order_of(const Node& node) { return node.is(ops::kConv) ? channels_last(node) : Extents{0, 1}; }

i64 size_from(const Extents& shape, int axis) {
  return std::accumulate(shape.begin() + axis, shape.end(), i64{1}, std::multiplies());
}

/// A part of a product that is a product itself: some images or rows, or some lines of one image.
struct Band {
  Extents input, result;  ///< shapes
  Extents before, after;  ///< padding
  i64 first_input = 0;    ///< in elements
  i64 first_row = 0;      ///< of the sums, which have a row for each pixel

  Range rows() const { return Range{0, result[0] * size_from(result, 2)} + first_row; }
};

/// Calls `visit` for the fewest parts of 0..count-1 that have at most `most` elements, all but the last
/// alike.
template <class Visit>
void for_each_even_piece(i64 count, i64 most, const Visit& visit) {
  for_each_piece({0, count}, ceil_div(count, ceil_div(count, std::max<i64>(most, 1))), visit);
}

/// `stride` and `reach` are those of the filter along the lines.
std::vector<Band> bands_of(const Band& whole, i64 stride, i64 reach) {
  constexpr i64 kSumsPerThread = 1 << 16;
  constexpr i64 kLeastRows = 256;  // each band reads all the weights
  const i64 most_rows = std::max(kSumsPerThread * thread_count() / whole.result[1], kLeastRows);
  const i64 image_rows = size_from(whole.result, 2), image_elements = size_from(whole.input, 1);
  std::vector<Band> bands;
  // A band of lines must reach some of the input.
  const bool by_lines = image_rows > most_rows && whole.before[0] < reach && whole.after[0] < reach;
  for_each_even_piece(whole.result[0], by_lines ? 1 : most_rows / image_rows, [&](Range images) {
    Band band = whole;
    band.input[0] = band.result[0] = images.size();
    band.first_input = images.begin * image_elements;
    band.first_row = images.begin * image_rows;
    if (!by_lines) return bands.push_back(band);
    const i64 line_rows = size_from(whole.result, 3);
    for_each_even_piece(whole.result[2], most_rows / line_rows, [&](Range lines) {
      const Range reached = Range{lines.begin * stride, (lines.end - 1) * stride + reach} + -whole.before[0];
      const Range read{std::max<i64>(reached.begin, 0), std::min(reached.end, whole.input[2])};
      Band& part = bands.emplace_back(band);
      part.input[2] = read.size();
      part.result[2] = lines.size();
      part.before[0] = read.begin - reached.begin;
      part.after[0] = reached.end - read.end;
      part.first_input += read.begin * (image_elements / whole.input[2]);
      part.first_row += lines.begin * line_rows;
    });
  });
  return bands;
}

class OnednnKernel : public HostKernel {
 public:
  OnednnKernel(const Region& region, const Bindings& typical)
      : make_product_(open_onednn()),
        input_type_(region.anchor->inputs[0].dtype()),
        weights_type_(region.anchor->inputs[1].dtype()),
        input_(array_of(region, 0)),
        weights_(array_of(region, 1)),
        input_shape_(region.operands[0].shape),
        result_shape_(region.epilogue.shape),
        weights_shape_(evaluate(region.operands[1].shape)),
        constant_(weights_.offset.is_static() ? detached(region.buffers[weights_.buffer].constant)
                                              : Tensor()),
        epilogue_(region, region.anchor->is(ops::kConv) ? pixels_by_channels(region) : MatrixAxes{{0}, {1}},
                  typical) {
    if (constant_.data()) unread_buffer_ = unshared_buffer_of(region, 1);
    if (region.anchor->is(ops::kConv)) {
      window_ = Window::of(*region.anchor);
      reach_ = window_->reach(0, weights_shape_[2]).value();
      const i64 groups = region.anchor->attrs.integer("groups");
      if (groups > 1) {
        weights_shape_[0] /= groups;
        weights_shape_.insert(weights_shape_.begin(), groups);
      }
    }
  }

  Task bind(const Bindings& sizes) const override {
    const SumEpilogue::Bound epilogue = epilogue_.bind(sizes);
    Band whole{evaluate(input_shape_, sizes), evaluate(result_shape_, sizes)};
    if (size_from(whole.input, 0) == 0 || whole.rows().size() == 0) {
      return [epilogue, whole](const Call& call) {
        std::vector<u32> zeros(size_from(whole.result, 0));
        epilogue(call, whole.rows(), zeros.data());
      };
    }
    if (window_) {
      whole.before = evaluate(window_->before, sizes);
      whole.after = evaluate(window_->after, sizes);
    }
    const Array weights(weights_, sizes);
    // Weights that are not constant are packed for each band, so they have only one.
    const std::vector<Band> bands =
        constant_.data() ? bands_of(whole, window_ ? window_->strides[0] : 1, reach_) : std::vector{whole};
    return [this, epilogue, weights, input = Array(input_, sizes),
            steps = steps_for(bands, weights)](const Call& call) {
      const Scratch sums(size_from(steps[0].band.result, 0) * sizeof(u32));  // no later band is larger
      for (const auto& [band, product, packed] : steps) {
        const Scratch packed_here(packed ? 0 : product->packed_bytes());
        if (!packed)
          product->pack(packed_here.data(),
                        start(call.buffers[weights.buffer], weights.offset, weights_type_));
        const Scratch scratch(product->scratch_bytes());
        product->run(sums.data(),
                     start(call.buffers[input.buffer], input.offset + band.first_input, input_type_),
                     packed ? packed : packed_here.data(), scratch.data());
        epilogue(call, band.rows(), sums.data());
      }
    };
  }

 private:
  struct Step {
    Band band;
    ProductPtr product;
    void* packed;  ///< the weights, if they are constant
  };

  static void* start(void* buffer, i64 offset, DType dtype) {
    return static_cast<std::byte*>(buffer) + offset * bytes_of(dtype);
  }

  std::vector<Step> steps_for(const std::vector<Band>& bands, const Array& weights) const {
    std::map<std::vector<Extents>, Step> alike;
    std::vector<Step> steps;
    for (const Band& band : bands) {
      Step& step = alike[{band.input, band.before, band.after}];
      step.band = band;
      if (!step.product) {
        make_product_(processor(),
                      {input_type_, weights_type_, band.input, weights_shape_, band.result,
                       window_ ? window_->strides : Extents(), window_ ? window_->dilations : Extents(),
                       band.before, band.after},
                      step.product);
        step.packed = constant_.data() ? packed_once(weights, step.product) : nullptr;
      }
      steps.push_back(step);
    }
    return steps;
  }

  /// oneDNN may want another layout for another shape, but has few.
  void* packed_once(const Array& weights, const ProductPtr& product) const {
    const std::scoped_lock lock(mutex_);
    for (const auto& [known, packed] : packed_) {
      if (known->packs_like(*product)) return packed.get();
    }
    std::shared_ptr<void> packed = allocate_weights(product->packed_bytes());
    product->pack(packed.get(), start(constant_.data(), weights.offset, weights_type_));
    return packed_.emplace_back(product, std::move(packed)).second.get();
  }

  MakeOnednnProduct* make_product_;
  DType input_type_, weights_type_;
  Strided input_, weights_;
  Shape input_shape_, result_shape_;
  Extents weights_shape_;
  std::optional<Window> window_;
  i64 reach_ = 1;
  Tensor constant_;
  SumEpilogue epilogue_;
  mutable std::mutex mutex_;
  mutable std::vector<std::pair<ProductPtr, std::shared_ptr<void>>> packed_;
};

OperandNeed need(const Node& node, int operand) {
  const Value value = node.inputs[operand];
  return OperandNeed::dense(value.shape(), operand == 0 ? order_of(node) : axis_range(0, value.rank()));
}

Choice choose(const Region&, const Bindings&) { return choice_of<OnednnKernel>("onednn"); }

}  // namespace

bool is_faster_on_onednn(const Node& node) {
  // Calling oneDNN, and a pass of its own for the epilogue, pay only for so many products to a sum.
  constexpr i64 kLeastDepth = 128;
  const Value weights = node.inputs[1];
  if (!is_static(weights.shape()) || weights.size() == 0) return false;
  const bool bf16 = weights.dtype() == DType::BF16 && processor().bf16_products && computes_in_f32(node);
  if (node.is(ops::kMatmul)) return bf16 && weights.rank() == 2 && weights.dim(0).value() >= kLeastDepth;
  if (weights.rank() > 5) return false;
  const Extents shape = evaluate(weights.shape());
  const i64 groups = node.attrs.integer("groups");
  if (groups > 1) {
    return weights.dtype() == DType::F32 && node.types[0].dtype == DType::F32 &&
           shape[0] == groups * shape[1] && shape[1] % 4 == 0 && shape[1] < simd::vector_lanes();
  }
  const bool suits_winograd =
      shape.size() == 4 && shape[2] == 3 && shape[3] == 3 && Window::of(node).strides == Extents{1, 1};
  return bf16 && weights.size().value() / shape[0] >= kLeastDepth && (processor().amx || !suits_winograd);
}

const Tactic kOnednnTactic{.need = need, .result_order = order_of, .choose = choose};

}  // namespace kiln::cpu
