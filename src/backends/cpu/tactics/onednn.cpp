// Products on oneDNN. It writes all the sums to the workspace, and the epilogue follows.
#include "backends/cpu/tactics/onednn.h"

#include <cstring>
#include <mutex>
#include <oneapi/dnnl/dnnl.hpp>

#include "backends/cpu/executor/executor.h"
#include "backends/cpu/processor.h"
#include "backends/cpu/simd/panel_product.h"
#include "backends/cpu/tactics/sliding.h"
#include "ir/builder.h"

namespace kiln::cpu {
namespace {

using Layout = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;

const dnnl::engine& engine() {
  static const dnnl::engine kEngine(dnnl::engine::kind::cpu, 0);
  return kEngine;
}

void execute(const dnnl::primitive& primitive, const std::unordered_map<int, dnnl::memory>& arguments) {
  thread_local dnnl::stream stream(engine());
  primitive.execute(stream, arguments);
  stream.wait();
}

dnnl::memory::data_type type_of(DType dtype) {
  switch (dtype) {
    case DType::BF16: return dnnl::memory::data_type::bf16;
    case DType::I8: return dnnl::memory::data_type::s8;
    case DType::U8: return dnnl::memory::data_type::u8;
    case DType::I32: return dnnl::memory::data_type::s32;
    default: return dnnl::memory::data_type::f32;
  }
}

Extents order_of(const Node& node) { return node.is(ops::kConv) ? channels_last(node) : Extents{0, 1}; }

/// Dense, with the second axis fastest.
Layout activations(const Extents& shape, DType dtype) {
  constexpr Tag kByRank[] = {Tag::ab, Tag::nwc, Tag::nhwc, Tag::ndhwc};
  return {shape, type_of(dtype), kByRank[shape.size() - 2]};
}

Tensor repacked(const Layout& from, void* weights, const Layout& to) {
  const Tensor packed(DType::U8, {static_cast<i64>(to.get_size())}, allocate_memory(to.get_size()));
  const dnnl::memory source(from, engine(), weights);
  const dnnl::memory destination(to, engine(), packed.data());
  execute(dnnl::reorder(source, destination), {{DNNL_ARG_FROM, source}, {DNNL_ARG_TO, destination}});
  return packed;
}

class OnednnKernel : public HostKernel {
 public:
  OnednnKernel(const Region& region, const Bindings& typical)
      : operand_type_(region.anchor->inputs[0].dtype()),
        sum_type_(is_float(operand_type_) ? DType::F32 : DType::I32),
        input_(array_of(region, 0)),
        weights_(array_of(region, 1)),
        input_shape_(region.operands[0].shape),
        result_shape_(region.epilogue.shape),
        weights_shape_(evaluate(region.operands[1].shape)),
        constant_(region.buffers[weights_.buffer].constant),
        epilogue_(region.epilogue, {order_of(*region.anchor)}, typical) {
    if (region.anchor->is(ops::kConv)) {
      window_ = Window::of(*region.anchor);
      const i64 groups = region.anchor->attrs.integer("groups");
      if (groups > 1) {
        weights_shape_[0] /= groups;
        weights_shape_.insert(weights_shape_.begin(), groups);
      }
    }
    weights_layout_ =
        Layout(weights_shape_, type_of(operand_type_), evaluate(dense_strides(to_shape(weights_shape_))));
  }

  Task bind(const Bindings& sizes) const override {
    const BoundProgram epilogue(epilogue_, sizes);
    if (product(input_shape_).evaluate(sizes) == 0 || epilogue.rows() == 0) {
      return [epilogue](const Call& call) {
        std::fill_n(static_cast<u32*>(call.workspace), epilogue.rows(), 0);
        epilogue.run(call, call.workspace);
      };
    }
    const dnnl::primitive_desc chosen = choose(sizes);
    const Array weights(weights_, sizes);
    return [this, epilogue, chosen, primitive = dnnl::primitive(chosen), input = Array(input_, sizes),
            weights, packed = constant_.data() ? packed_once(weights, chosen.weights_desc()) : Tensor()](
               const Call& call) {
      const Tensor filters = packed.data()
                                 ? packed
                                 : repacked(weights_layout_, start(call.buffers[weights.buffer], weights),
                                            chosen.weights_desc());
      const Scratch scratch(chosen.scratchpad_desc().get_size());
      execute(primitive,
              {{DNNL_ARG_SRC, {chosen.src_desc(), engine(), start(call.buffers[input.buffer], input)}},
               {DNNL_ARG_WEIGHTS, {chosen.weights_desc(), engine(), filters.data()}},
               {DNNL_ARG_DST, {chosen.dst_desc(), engine(), call.workspace}},
               {DNNL_ARG_SCRATCHPAD, {chosen.scratchpad_desc(), engine(), scratch.data()}}});
      epilogue.run(call, call.workspace);
    };
  }

 private:
  void* start(void* buffer, const Array& array) const {
    return static_cast<std::byte*>(buffer) + array.offset * bytes_of(operand_type_);
  }

  dnnl::primitive_desc choose(const Bindings& sizes) const {
    const Layout input =
        activations(evaluate(input_shape_, sizes), operand_type_ == DType::I8 ? DType::U8 : operand_type_);
    const Layout weights(weights_shape_, type_of(operand_type_), Tag::any);
    const Layout sums = activations(evaluate(result_shape_, sizes), sum_type_);
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    attributes.set_deterministic(true);
    try {
      if (!window_) return dnnl::matmul::primitive_desc(engine(), input, weights, sums, attributes);
      Extents gaps = window_->dilations;
      for (i64& gap : gaps) --gap;
      return dnnl::convolution_forward::primitive_desc(
          engine(), dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_direct, input, weights,
          sums, window_->strides, gaps, evaluate(window_->before, sizes), evaluate(window_->after, sizes),
          attributes);
    } catch (const dnnl::error& error) {
      fail("oneDNN cannot multiply shapes {} and {}: {}", input.get_dims(), weights_shape_, error.what());
    }
  }

  /// oneDNN may want another layout for another shape, but has few.
  Tensor packed_once(const Array& weights, const Layout& layout) const {
    const std::scoped_lock lock(mutex_);
    for (const auto& [known, packed] : packed_) {
      if (known == layout) return packed;
    }
    return packed_.emplace_back(layout, repacked(weights_layout_, start(constant_.data(), weights), layout))
        .second;
  }

  DType operand_type_, sum_type_;
  Strided input_, weights_;
  Shape input_shape_, result_shape_;
  Extents weights_shape_;
  Layout weights_layout_;
  std::optional<Window> window_;
  Tensor constant_;
  CompiledProgram epilogue_;
  mutable std::mutex mutex_;
  mutable std::vector<std::pair<Layout, Tensor>> packed_;
};

OperandNeed need(const Node& node, int operand) {
  const Value value = node.inputs[operand];
  return OperandNeed::dense(value.shape(), operand == 0 ? order_of(node) : axis_range(0, value.rank()));
}

Choice choose(const Region& region, const Bindings&) {
  Choice choice = choice_of<OnednnKernel>("onednn");
  choice.workspace_bytes = product(region.epilogue.shape) * sizeof(f32);
  return choice;
}

}  // namespace

bool is_faster_on_onednn(const Node& node) {
  // Calling oneDNN, and a pass of its own for the epilogue, pay only for so many products to a sum.
  constexpr i64 kLeastDepth = 128;
  const Value weights = node.inputs[1];
  if (!is_static(weights.shape()) || weights.size() == 0) return false;
  const bool bf16 = weights.dtype() == DType::BF16 && processor().bf16_products && computes_in_f32(node);
  if (node.is(ops::kMatmul)) {
    const bool bytes =
        weights.dtype() == DType::I8 && node.types[0].dtype == DType::I32 && processor().byte_products;
    return weights.rank() == 2 && weights.dim(0).value() >= kLeastDepth && (bf16 || bytes);
  }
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
