#include "ir/integer_product.h"
#include "passes/match.h"
#include "passes/precision/needs.h"
#include "passes/quantized/coded.h"
#include "passes/quantized/steps.h"

namespace kiln::passes {
namespace {

/// So many products of bytes, each less its zero point, fit an i32.
constexpr i64 kMostDepth = 1 << 15;

bool is_fp8(DType dtype) { return dtype == DType::F8E4M3 || dtype == DType::F8E5M2; }

/// Whether the parameter is the same for all the terms of each sum.
bool is_outside_sums(const Node& product, int operand, Value parameter) {
  if (product.is(ops::kMatmul)) return parameter.dim(operand == 0 ? -1 : -2) == 1;
  return operand == 0 ? parameter.size() == 1 : varies_only_along(parameter, product.is(ops::kConv) ? 0 : 1);
}

/// Integer codes become bytes, and a zero point of 0 becomes null.
std::optional<Coded> coded_operand(Rewriter& rw, const Node& product, int operand) {
  std::optional<Coded> x = coded(rw, product.inputs[operand]);
  if (!x || bits_of(x->codes.dtype()) > 8 || !is_outside_sums(product, operand, x->scale))
    return std::nullopt;
  if (operand == 1) x = with_signed_codes(rw, *x);
  if (uniform_value(rw, x->zero) == 0) {
    x->zero = {};
  } else if (!is_integer(x->codes.dtype()) || !is_outside_sums(product, operand, x->zero)) {
    return std::nullopt;
  }
  if (is_integer(x->codes.dtype()) && bits_of(x->codes.dtype()) < 8) x->codes = rw.cast(x->codes, DType::I8);
  return x;
}

Replacement multiply(Rewriter& rw, const Node& node, const TakesCodes& takes) {
  if (!is_product(node) || node.is(ops::kAttention) || !is_float(node.types[0].dtype)) return {};
  if (node.types[0].dtype == DType::F64 || rw.is_constant(node.result())) return {};
  const Builder::Scope scope(rw, node.origin);
  const std::optional<Coded> x = coded_operand(rw, node, 0);
  const std::optional<Coded> w = x ? coded_operand(rw, node, 1) : std::nullopt;
  if (!w) return {};
  const bool integers = is_integer(x->codes.dtype()) && is_integer(w->codes.dtype());
  if (integers ? product_depth(node) > kMostDepth : !is_fp8(x->codes.dtype()) || !is_fp8(w->codes.dtype()))
    return {};
  if (node.is(ops::kConvTranspose) && w->zero) return {};

  Attrs attrs;
  for (const Attrs::Entry& entry : node.attrs.entries()) {
    if (entry.name != "tf32") attrs.set(entry);
  }
  attrs.set({"dtype", integers ? DType::I32 : DType::F32});
  const Node& product = rw.emit(*node.op, {x->codes, w->codes}, attrs);
  if (!takes(product)) return {};

  const CentredSums sums = centred_sums(rw, product, x->zero, w->zero);
  const Value scale =
      rw.mul(rw.cast(x->scale, DType::F32), by_result_channel(rw, product, rw.cast(w->scale, DType::F32)));
  Value y = rw.mul(rw.cast(sums.value, DType::F32), scale);
  if (sums.excess) y = rw.add(y, rw.neg(rw.mul(rw.cast(sums.excess, DType::F32), scale)));
  const Builder::Scope narrowing(rw, node);
  return rw.cast(y, node.types[0].dtype);
}

}  // namespace

Graph multiply_codes(const Graph& graph, const TakesCodes& takes) {
  return rewrite_once(graph, {[&](Rewriter& rw, const Node& node) { return multiply(rw, node, takes); }});
}

}  // namespace kiln::passes
