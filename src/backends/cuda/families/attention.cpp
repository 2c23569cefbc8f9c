// Attention that tensor cores may run. Any other is expanded into products and a softmax.
#include <algorithm>
#include <cmath>

#include "backends/cuda/products/tiling.h"
#include "ir/ops.h"

namespace kiln::cuda {
namespace {

constexpr i64 kLargestHeadBytes = 512;
constexpr int kBias = 3;
constexpr std::size_t kMostProposals = 6;

i64 element_bytes(const Node& node) { return static_cast<i64>(bytes_of(node.inputs[0].dtype())); }
i64 head_size(const Node& node) { return node.inputs[0].dim(3).value(); }
i64 value_size(const Node& node) { return node.inputs[2].dim(3).value(); }

bool takes(const Node& node, const Target& target) {
  const auto suits = [&](const Dim& size) {
    return size.is_static() && size != 0 && size.value() % 2 == 0 &&
           size.value() * element_bytes(node) <= kLargestHeadBytes;
  };
  return runs_on_tensor_cores(node, target) && suits(node.inputs[0].dim(3)) && suits(node.inputs[2].dim(3)) &&
         node.attrs.real("scale") > 0;
}

OperandNeed need(const Node& node, int operand, const Target& /*target*/) {
  if (operand == kBias) return {};
  const auto accepts = [type = node.inputs[operand].type()](const Strided& array) {
    return has_aligned_lines(array, type.shape, 3, type.dtype);
  };
  return {true, accepts, {0, 1, 2, 3}, kPieceBytes / element_bytes(node)};
}

/// The heads of a query side by side, as the projection that follows reads them.
Extents result_order(const Node& /*node*/) { return {0, 2, 1, 3}; }

std::vector<Setting> common_settings(const Node& node) {
  return {{"kHeadSize", head_size(node)},
          {"kValueSize", value_size(node)},
          {"kHasBias", node.inputs.size() > kBias},
          {"kZeroMaskedRows", node.attrs.flag("zero_masked_rows")}};
}

ProgramCode bias_code(const Region& region, const CodeOptions& options) {
  if (region.operands.size() > kBias) return print_program(region.operands[kBias], region, options);
  return {.text = "  struct Args {};\n", .arguments = arg::structure({})};
}

Argument scale_argument(const Node& node) {
  return arg::float32(static_cast<float>(node.attrs.real("scale")));
}

std::vector<Proposal> plain_attention(const Problem& problem) {
  constexpr int kThreads = 128;
  const Region& region = problem.region;
  const Node& node = problem.anchor();
  const Value q = node.inputs[0];
  const Value k = node.inputs[1];
  const Dim rows = q.dim(0) * q.dim(1) * q.dim(2);
  std::vector<Setting> config = common_settings(node);
  config.emplace_back("kThreads", kThreads);
  KernelCall call{
      .header = "attention_plain.cuh",
      .function = "attention_plain",
      .types = {settings(config)},
      .arguments = {arg::structure({arg::int64(rows), arg::int64(q.dim(1)), arg::int64(q.dim(1) / k.dim(1)),
                                    arg::int64(q.dim(2)), arg::int64(k.dim(2)), scale_argument(node)})},
      .grid = {ceil_div(rows, Dim(kThreads / 32)), 1, 1},
      .threads = kThreads};
  const auto print = [&](const Program& program) { return print_program(program, region, {.wide = true}); };
  for (const ProgramCode& code :
       {print(region.operands[0]), print(region.operands[1]), print(region.operands[2]),
        bias_code(region, {.wide = true}), print(region.epilogue)}) {
    call.types.push_back(code.text);
    call.arguments.push_back(code.arguments);
  }
  const double seconds = problem.estimate(0.1, problem.target.f32_flops / 20) +
                         2e-7 * static_cast<double>(problem.typical_value(k.dim(2)));
  return {
      {.name = "attention-plain", .estimated_seconds = seconds, .plain = true, .calls = {std::move(call)}}};
}

/// See AttentionTiling in the kernel.
struct Form {
  bool wgmma = false;
  int query_warps = 4, key_groups = 1, keys = 64;

  int warps() const { return query_warps * key_groups; }
  int rows() const { return 16 * query_warps; }
  int tile_keys() const { return keys * key_groups; }
};

class FlashAttention {
 public:
  explicit FlashAttention(const Problem& problem)
      : problem_(problem),
        node_(problem.anchor()),
        keys_(node_.inputs[1].dim(2)),
        key_heads_(node_.inputs[1].dim(1)),
        sharing_heads_(node_.inputs[0].dim(1) / key_heads_),
        depth_(round_up(head_size(node_), i64{16})),
        value_width_(round_up(value_size(node_), i64{16})),
        bias_(bias_code(problem.region, {.width = 2})),
        epilogue_(print_program(problem.region.epilogue, problem.region, {.width = 8})) {}

  /// 0 if the form does not fit.
  int blocks_per_sm(const Form& form) const {
    const i64 bias_registers = i64{bias_.loaded_bytes} / 4 * form.keys / 8;
    const i64 registers =
        form.keys / 2 + value_width_ / 2 + depth_ * element_bytes(node_) / 8 + bias_registers + 40;
    const i64 useful =
        std::clamp<i64>(ceil_div(problem_.typical_value(blocks(form)), i64{problem_.target.sm_count}), 2, 8);
    for (int count = static_cast<int>(useful); count > 0; --count) {
      if (registers <= registers_per_thread(count * form.warps()) &&
          shared_bytes(form) <= shared_bytes_for(count, problem_.target)) {
        return count;
      }
    }
    return 0;
  }

  /// In cycles, a block's time alone is that of one warp, and its share of a multiprocessor that of all.
  double estimate(const Form& form) const {
    const double tiles = static_cast<double>(ceil_div(problem_.typical_value(keys_), i64{form.tile_keys()}));
    const double row_bytes = static_cast<double>((depth_ + value_width_) * element_bytes(node_));
    const double multiplying = form.keys * row_bytes / (form.wgmma ? 64 : 32);
    const double issuing =
        form.keys * (node_.inputs.size() > kBias ? 4.5 : 4) + (form.wgmma ? 100 : 100 + multiplying / 3);
    const double loading = form.tile_keys() * row_bytes / 48;
    const double alone = 1600 + loading + tiles * (multiplying + 1.5 * issuing + 150) + 30 * form.key_groups;
    const double share =
        std::max(tiles * loading, (tiles * std::max(multiplying, issuing) + 350) * form.warps() / 4);
    const double turns =
        static_cast<double>(ceil_div(problem_.typical_value(blocks(form)), i64{problem_.target.sm_count}));
    return 1.2e-6 + std::hypot(std::ceil(turns / blocks_per_sm(form)) * alone, turns * share) / 1.7e9;
  }

  Proposal propose(const Form& form) const {
    std::vector<Setting> config = common_settings(node_);
    config.insert(config.end(), {{"Element", node_.inputs[0].dtype()},
                                 {"kDepth", depth_},
                                 {"kValueWidth", value_width_},
                                 {"kWgmma", form.wgmma},
                                 {"kQueryWarps", form.query_warps},
                                 {"kKeyGroups", form.key_groups},
                                 {"kKeys", form.keys},
                                 {"kOneTile", is_one_tile(form)},
                                 {"kWholeTiles", proves_multiple(keys_, form.tile_keys())},
                                 {"kBlocksPerSm", blocks_per_sm(form)}});
    KernelCall call{.header = "attention.cuh",
                    .function = "attention",
                    .types = {settings(config), bias_.text, epilogue_.text},
                    .grid = {blocks(form), 1, 1},
                    .threads = 32 * form.warps(),
                    .shared_bytes = shared_bytes(form)};
    Dim guard = is_less(0, keys_) * bias_.guard * epilogue_.guard;
    for (int operand = 0; operand < kBias; ++operand) {
      const Strided array = problem_.region.operands[operand].as_array().value();
      guard *= is_less(problem_.region.buffers[array.buffer].size, kMaxNarrowIndex);
      call.arguments.push_back(
          arg::structure({arg::pointer(Address::of(problem_.region, array)), arg::int32(array.strides[0]),
                          arg::int32(array.strides[1]), arg::int32(array.strides[2])}));
    }
    const Argument shape = arg::structure({arg::divisor(row_tiles(form)), arg::divisor(key_heads_),
                                           arg::divisor(node_.inputs[0].dim(2)), arg::int32(sharing_heads_),
                                           arg::int32(keys_), scale_argument(node_)});
    call.arguments.insert(call.arguments.end(), {shape, bias_.arguments, epilogue_.arguments});
    return {.name = fmt::format("attention-{}-{}x{}x{}", form.wgmma ? "wgmma" : "mma", form.rows(),
                                form.key_groups, form.keys),
            .estimated_seconds = estimate(form),
            .guard = guard,
            .calls = {std::move(call)}};
  }

 private:
  bool is_one_tile(const Form& form) const { return proves_less_equal(keys_, form.tile_keys()); }
  Dim row_tiles(const Form& form) const {
    return ceil_div(sharing_heads_ * node_.inputs[0].dim(2), Dim(form.rows()));
  }
  Dim blocks(const Form& form) const { return node_.inputs[0].dim(0) * key_heads_ * row_tiles(form); }

  i64 shared_bytes(const Form& form) const {
    const auto panels = [&](i64 size) { return round_up(size * element_bytes(node_), i64{128}); };
    const i64 tiles =
        (is_one_tile(form) ? 1 : 2) * form.tile_keys() * (panels(depth_) + panels(value_width_));
    return std::max(tiles, form.key_groups * form.rows() * (value_width_ + 8) * 4);
  }

  const Problem& problem_;
  const Node& node_;
  Dim keys_, key_heads_, sharing_heads_;
  i64 depth_, value_width_;
  ProgramCode bias_, epilogue_;
};

template <bool kWgmma>
std::vector<Proposal> flash_attention(const Problem& problem) {
  if (kWgmma && (!problem.target.has_wgmma() || element_bytes(problem.anchor()) != 2)) return {};
  const FlashAttention attention(problem);
  const std::vector<std::pair<int, int>> warps =
      kWgmma ? std::vector<std::pair<int, int>>{{4, 1}, {8, 1}, {4, 2}, {4, 4}}
             : std::vector<std::pair<int, int>>{{4, 1}, {8, 1}, {2, 2}, {2, 4}, {1, 4}, {1, 8}};
  std::vector<Form> forms;
  for (const auto& [query_warps, key_groups] : warps) {
    for (int keys = 16; keys <= (kWgmma ? 128 : 64); keys += 16) {
      const Form form{kWgmma, query_warps, key_groups, keys};
      if (attention.blocks_per_sm(form) > 0) forms.push_back(form);
    }
  }
  std::ranges::stable_sort(forms, {}, [&](const Form& form) { return attention.estimate(form); });
  forms.resize(std::min(forms.size(), kMostProposals));
  std::vector<Proposal> proposals;
  for (const Form& form : forms) proposals.push_back(attention.propose(form));
  return proposals;
}

const FamilyRegistration kAttention({.op = &ops::kAttention,
                                     .takes = takes,
                                     .need = need,
                                     .result_order = result_order,
                                     .tactics = {plain_attention, flash_attention<true>,
                                                 flash_attention<false>}});

}  // namespace
}  // namespace kiln::cuda
