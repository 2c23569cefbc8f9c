#include "backends/cpu/onednn/library.h"

#include <oneapi/dnnl/dnnl.hpp>

#include "base/dispatch.h"
#include "base/error.h"

namespace kiln::cpu {
namespace {

using Layout = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;

/// Makes oneDNN use the instructions that kiln expects of it, whatever ONEDNN_MAX_CPU_ISA says.
dnnl::engine open_engine(const Processor& processor) {
  using enum dnnl::cpu_isa;
  const dnnl::cpu_isa most = processor.vectors == "sse2"   ? sse41
                             : processor.vectors != "avx2" ? isa_default
                             : processor.byte_products     ? avx2_vnni
                                                           : avx2;
  dnnl::set_max_cpu_isa(most);  // too late if the process has used this copy of oneDNN already
  const auto has = [in_use = static_cast<int>(dnnl::get_effective_cpu_isa())](dnnl::cpu_isa set) {
    return (in_use & static_cast<int>(set)) == static_cast<int>(set);
  };
  if (processor.byte_products && !has(avx512_core_vnni) && !has(avx2_vnni)) {
    throw Error("oneDNN does not use this processor's VNNI, so its sums of bytes would saturate",
                "unset ONEDNN_MAX_CPU_ISA, or set KILN_CPU_ISA=avx2");
  }
  return {dnnl::engine::kind::cpu, 0};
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

Layout channels_last(const Extents& shape, DType dtype) {
  constexpr Tag kByRank[] = {Tag::ab, Tag::nwc, Tag::nhwc, Tag::ndhwc};
  return {shape, type_of(dtype), kByRank[shape.size() - 2]};
}

Layout row_major(const Extents& shape, DType dtype) {
  constexpr Tag kByRank[] = {Tag::ab, Tag::abc, Tag::abcd, Tag::abcde, Tag::abcdef};
  return {shape, type_of(dtype), kByRank[shape.size() - 2]};
}

dnnl::primitive_desc choose(const dnnl::engine& engine, const OnednnProblem& problem) {
  const Layout input = channels_last(problem.input, problem.input_type);
  const Layout weights(problem.weights, type_of(problem.weights_type), Tag::any);
  const Layout sums = channels_last(problem.sums, is_float(problem.input_type) ? DType::F32 : DType::I32);
  dnnl::primitive_attr attributes;
  // The library's own scratch memory would tie a primitive to the thread that made it.
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  // The default follows ONEDNN_DEFAULT_FPMATH_MODE, which can let f32 be rounded to bf16.
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
  attributes.set_deterministic(true);
  if (problem.strides.empty()) return dnnl::matmul::primitive_desc(engine, input, weights, sums, attributes);
  Extents gaps = problem.dilations;
  for (i64& gap : gaps) --gap;
  return dnnl::convolution_forward::primitive_desc(
      engine, dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_direct, input, weights, sums,
      problem.strides, gaps, problem.before, problem.after, attributes);
}

class Product : public OnednnProduct {
 public:
  Product(const dnnl::engine& engine, const OnednnProblem& problem)
      : engine_(engine),
        chosen_(choose(engine, problem)),
        primitive_(chosen_),
        given_weights_(row_major(problem.weights, problem.weights_type)),
        arguments_{{DNNL_ARG_SRC, memory(chosen_.src_desc())},
                   {DNNL_ARG_WEIGHTS, memory(chosen_.weights_desc())},
                   {DNNL_ARG_DST, memory(chosen_.dst_desc())},
                   {DNNL_ARG_SCRATCHPAD, memory(chosen_.scratchpad_desc())}},
        scratch_bytes_(chosen_.scratchpad_desc().get_size()) {}

  std::size_t packed_bytes() const override { return chosen_.weights_desc().get_size(); }
  std::size_t scratch_bytes() const override { return scratch_bytes_; }

  bool packs_like(const OnednnProduct& other) const override {
    return chosen_.weights_desc() == static_cast<const Product&>(other).chosen_.weights_desc();
  }

  void pack(void* packed, void* weights) const override {
    const dnnl::memory from = memory(given_weights_, weights);
    const dnnl::memory to = memory(chosen_.weights_desc(), packed);
    execute(dnnl::reorder(from, to), {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}});
  }

  void run(void* sums, void* input, void* packed, void* scratch) const override {
    arguments_.at(DNNL_ARG_DST).set_data_handle(sums);
    arguments_.at(DNNL_ARG_SRC).set_data_handle(input);
    arguments_.at(DNNL_ARG_WEIGHTS).set_data_handle(packed);
    arguments_.at(DNNL_ARG_SCRATCHPAD).set_data_handle(scratch);
    execute(primitive_, arguments_);
  }

 private:
  using Arguments = std::unordered_map<int, dnnl::memory>;

  dnnl::memory memory(const Layout& layout, void* data = DNNL_MEMORY_NONE) const {
    return {layout, engine_, data};
  }

  void execute(const dnnl::primitive& primitive, const Arguments& arguments) const {
    thread_local dnnl::stream stream(engine_);
    primitive.execute(stream, arguments);
    stream.wait();
  }

  const dnnl::engine& engine_;
  dnnl::primitive_desc chosen_;
  dnnl::primitive primitive_;
  Layout given_weights_;
  Arguments arguments_;
  std::size_t scratch_bytes_;
};

}  // namespace
}  // namespace kiln::cpu

extern "C" [[gnu::visibility("default")]] void kiln_onednn_product(
    const kiln::cpu::Processor& processor, const kiln::cpu::OnednnProblem& problem,
    std::shared_ptr<const kiln::cpu::OnednnProduct>& result) {
  // Never destroyed: other threads may still be running products when the process ends.
  static const auto& engine = *new dnnl::engine(kiln::cpu::open_engine(processor));
  try {
    result = std::make_shared<kiln::cpu::Product>(engine, problem);
  } catch (const dnnl::error& error) {
    kiln::fail("oneDNN cannot multiply shapes {} and {}: {}", problem.input, problem.weights, error.what());
  }
}
