#include "compiler/region.h"

#include <algorithm>

#include "ir/ops.h"

namespace kiln {
namespace {

double count_of(std::span<const Dim> shape, const Bindings& sizes) {
  double count = 1;
  for (const Dim& extent : shape) count *= static_cast<double>(extent.evaluate(sizes));
  return count;
}

std::string format_attr(const Attr& attr) {
  return std::visit(
      []<class T>(const T& value) {
        if constexpr (std::is_same_v<T, Tensor>) {
          return fmt::format("{}", value.to_doubles());
        } else if constexpr (std::is_same_v<T, GraphPtr>) {
          return fmt::format("{}", fmt::ptr(value.get()));
        } else {
          return fmt::format("{}", value);
        }
      },
      attr);
}

}  // namespace

std::string Region::key() const {
  std::string text = anchor ? std::string(anchor->op->name) : "map";
  if (anchor) {
    for (const auto& [name, value] : anchor->attrs.entries())
      text += fmt::format(" {}={}", name, format_attr(value));
    text += fmt::format(" -> {}{}", fmt::join(anchor->types, ", "), anchor->narrowed ? " narrowed" : "");
  }
  text += "\n";
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    text += fmt::format("b{}: {}[{}]{}\n", i, buffers[i].dtype, buffers[i].size,
                        buffers[i].is_constant() ? " constant" : "");
  }
  for (const Program& operand : operands) text += fmt::format("operand {}", operand);
  if (!epilogue.code.empty()) text += fmt::format("epilogue {}", epilogue);
  for (const Strided& result : results)
    text += fmt::format("result b{}[{}] by {}\n", result.buffer, result.offset, result.strides);
  return text;
}

double Region::flops(const Bindings& sizes) const {
  if (!anchor) return count_of(epilogue.shape, sizes);
  // An op of a back end's own may say.
  if (anchor->attrs.has("flops")) return count_of({&anchor->attrs.dim("flops"), 1}, sizes);
  const auto& inputs = anchor->inputs;
  const double results = count_of(anchor->types[0].shape, sizes);
  const auto per_filter = [&] { return count_of(std::span(inputs[1].shape()).subspan(1), sizes); };
  // A back end may have matmuls of its own.
  if (anchor->op->name.ends_with(ops::kMatmul.name))
    return 2 * results * count_of({&inputs[0].dim(-1), 1}, sizes);
  if (anchor->is(ops::kConv)) return 2 * results * per_filter();
  if (anchor->is(ops::kConvTranspose)) return 2 * count_of(inputs[0].shape(), sizes) * per_filter();
  if (anchor->is(ops::kAttention)) {
    return 2 * (count_of(inputs[0].shape(), sizes) + results) * count_of({&inputs[1].dim(2), 1}, sizes);
  }
  return std::max(results, count_of(inputs[0].shape(), sizes));
}

double Region::bytes(const Bindings& sizes) const {
  std::vector<double> read(buffers.size());
  std::vector<double> written(buffers.size());
  const auto add_accesses = [&](const Program& program) {
    for (const Instruction& access : program.code) {
      if (access.buffer >= 0) {
        (access.kind == Instruction::Kind::Store ? written : read)[access.buffer] +=
            count_of(program.shape, sizes);
      }
    }
  };
  std::ranges::for_each(operands, add_accesses);
  add_accesses(epilogue);
  for (std::size_t i = 0; i < results.size(); ++i)
    written[results[i].buffer] += count_of(anchor->types[i].shape, sizes);

  double total = 0;
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    const double elements = std::min(read[i] + written[i], count_of({&buffers[i].size, 1}, sizes));
    total += elements * static_cast<double>(bytes_of(buffers[i].dtype));
  }
  return total;
}

}  // namespace kiln
