// Matrix products and convolutions of quantised operands.
#include <bit>

#include "ir/integer_product.h"
#include "network/operators/quantization.h"
#include "network/operators/windows.h"

namespace kiln::network {
namespace {

/// A parameter of a product's left operand, which if it is a vector has one entry for each row.
Value by_row(Builder& b, Value parameter) {
  return parameter && parameter.rank() == 1 ? along_axis(b, parameter, 0, 2) : parameter;
}
Value by_column(Builder& b, Value parameter) {
  return parameter && parameter.rank() == 1 ? along_axis(b, parameter, 0, 1) : parameter;
}

struct Codes {
  Value values;
  Value zero;  ///< i32; null for 0
};

Codes as_codes(Builder& b, Value x, Value zero) {
  require(x.dtype() == DType::I8 || x.dtype() == DType::U8, "expected 8-bit integers, not {}", x.dtype());
  return {x, zero ? b.cast(zero, DType::I32) : zero};
}

/// Processors and tensor cores multiply signed or unsigned bytes by signed ones.
Codes as_signed(Builder& b, Value x, Value zero) {
  const Codes codes = as_codes(b, x, zero);
  if (x.dtype() == DType::I8) return codes;
  return {b.bitcast(b.bit_xor(x, 128), DType::I8), plus_optional(b, b.scalar(-128, DType::I32), zero)};
}

/// One product of bytes, then corrections for the zero points.
Value integer_matmul(Builder& b, Value a, Value a_zero, Value w, Value w_zero) {
  if (a.rank() == 1)
    return b.squeeze(integer_matmul(b, b.unsqueeze(a, 0), a_zero, w, w_zero), w.rank() == 1 ? -1 : -2);
  if (w.rank() == 1) return b.squeeze(integer_matmul(b, a, a_zero, b.unsqueeze(w, 1), w_zero), -1);
  const Codes left = as_codes(b, a, by_row(b, a_zero));
  const Codes right = as_signed(b, w, by_column(b, w_zero));
  Value y = b.matmul(left.values, right.values, DType::I32);
  if (left.zero) y = b.sub(y, b.mul(left.zero, b.sum(b.cast(right.values, DType::I32), {-2})));
  if (!right.zero) return y;
  const Value row_sums = b.sum(b.cast(left.values, DType::I32), {-1});
  return b.sub(y, b.mul(right.zero, left.zero ? b.sub(row_sums, b.mul(left.zero, a.dim(-1))) : row_sums));
}

Results matmul_integer(Builder& b, const Call& c) {
  return integer_matmul(b, c[0], c.optional(2), c[1], c.optional(3));
}

Results matmul_integer_to_float(Builder& b, const Call& c) {
  const Value y = real_matmul(b, c[0], c[2], c.optional(4), c[1], c[3], c.optional(5));
  return b.cast(plus_optional(b, y, c.optional(6)), c[2].dtype());
}

Results dynamic_quantize_matmul(Builder& b, const Call& c) {
  const std::vector<Value> a = quantize_dynamically(b, c[0]);
  return plus_optional(b, real_matmul(b, a[0], a[1], a[2], c[1], c[2], c.optional(3)), c.optional(4));
}

Results quantized_gemm(Builder& b, const Call& c) {
  const auto operand = [&](int input, std::string_view flag) {
    return move_axis(b, c.ranked(input, 2), c.flag(flag) ? 1 : 0, 0);
  };
  const Value left = operand(0, "transA");
  const Value sums =
      plus_optional(b, integer_matmul(b, left, c[2], operand(3, "transB"), c[5]), c.optional(6));
  const Value y = b.mul(b.cast(sums, DType::F32), scaled(b, b.mul(c[1], c[4]), c.real("alpha", 1)));
  return c.has(7) ? quantize(b, y, c[7], c[8]) : y;
}

Results quantized_matmul(Builder& b, const Call& c) {
  if (is_integer(c[0].dtype()) && is_integer(c[3].dtype())) {
    return quantize(b, real_matmul(b, c[0], c[1], c[2], c[3], c[4], c[5]), by_row(b, c[6]), by_row(b, c[7]));
  }
  const Value left = dequantize(b, c[0], widened(b, by_row(b, c[1])), by_row(b, c[2]));
  const Value right = dequantize(b, c[3], widened(b, by_column(b, c[4])), by_column(b, c[5]));
  return quantize(b, b.matmul(left, right), by_row(b, c[6]), by_row(b, c[7]));
}

Results conv_integer(Builder& b, const Call& c) {
  const auto zero = [&](int input) {
    return c.has(input) ? along_axis(b, c[input], 0, c[0].rank()) : Value();
  };
  const Codes x = as_codes(b, c[0], zero(2));
  const Codes w = as_signed(b, c[1], zero(3));
  const Window window = window_of(c, spatial_shape(x.values), spatial_shape(w.values));
  const Value product = b.conv(x.values, w.values, window, c.integer("group", 1), DType::I32);
  const CentredSums sums = centred_sums(b, *product.node, x.zero, w.zero);
  return sums.excess ? b.sub(sums.value, sums.excess) : sums.value;
}

/// The same nodes as the model's QuantizeLinear and DequantizeLinear around a Conv would give.
Results quantized_conv(Builder& b, const Call& c) {
  const int rank = c[0].rank();
  const auto along = [&](int input, int axis) { return along_axis(b, c[input], axis, rank); };
  const Value x = dequantize(b, c[0], along(1, 1), along(2, 1));
  Value y = convolve(b, c, x, dequantize(b, c[3], along(4, 0), along(5, 0)));
  if (c.has(8)) y = b.add(y, b.mul(b.cast(along(8, 1), y.dtype()), b.mul(along(1, 1), along(4, 1))));
  return quantize(b, y, along(6, 1), along(7, 1));
}

void require_unpackable(i64 block, i64 bits) {
  require(bits > 0 && bits <= 8 && std::has_single_bit(static_cast<u64>(bits)) && block > 0,
          "blocks of {} codes of {} bits cannot be unpacked", block, bits);
}

/// The first `count` codes in each row of bytes, which holds them from the low bits up.
Value unpack_codes(Builder& b, Value bytes, const Dim& count, i64 bits) {
  bytes = b.unsqueeze(bytes, 2);
  const Value shifts = b.cast(b.mul(b.iota({8 / bits}, 0), bits), DType::U8);
  const Value codes = b.flatten(b.bit_and(b.shift_right(bytes, shifts), (1 << bits) - 1), 1, 3);
  return b.slice_axis(codes, 1, 0, count);
}

Results matmul_n_bits(Builder& b, const Call& c) {
  if (c.has(4)) refuse("input 'g_idx' is not supported");
  if (c.flag("weight_prepacked")) refuse("prepacked weights are not supported");
  const i64 bits = c.integer("bits", 4);
  const i64 block = c.integer("block_size");
  const Dim depth = c.integer("K");
  const i64 rows = c.integer("N");
  require_unpackable(block, bits);
  const auto by_rows = [&](Value bytes) { return b.reshape(bytes, {rows, bytes.size() / rows}); };
  const Shape blocks{rows, ceil_div(depth, block)};
  const auto spread = [&](Value parameter) {
    return spread_blocks(b, b.reshape(parameter, blocks), 1, block, depth);
  };

  const DType dtype = bits == 8 ? DType::U8 : DType::U4;
  const Value codes = unpack_codes(b, by_rows(c[1]), depth, bits);
  Value zero = b.scalar(1 << (bits - 1), dtype);
  if (c.has(3))
    zero = spread(is_float(c[3].dtype()) ? c[3]
                                         : b.cast(unpack_codes(b, by_rows(c[3]), blocks[1], bits), dtype));
  const Value w = dequantize(b, b.cast(codes, zero.dtype()), spread(c[2]), zero);
  return plus_optional(b, b.matmul(c[0], b.transpose(w, {1, 0})), c.optional(5));
}

/// The embeddings beside those products. Only the rows that are asked for are unpacked.
Results gather_blocks(Builder& b, const Call& c) {
  const Value table = c[0];
  if (table.rank() != 2 || is_float(table.dtype()) || resolve_axis(c.integer("gather_axis", 0), 2) != 0 ||
      resolve_axis(c.integer("quantize_axis", 1), 2) != 1) {
    refuse("only rows of a matrix of integers, with blocks along them, can be gathered");
  }
  const bool is_packed = table.dtype() == DType::U8;
  const i64 bits = is_packed ? c.integer("bits", 4) : 8;
  const i64 block = c.integer("block_size", 128);
  require_unpackable(block, bits);
  const Dim width = table.dim(1) * (8 / bits);
  const Value chosen = from_either_end(c, b.reshape(c[1], {c[1].size()}), table.dim(0));
  const auto codes = [&](int input, const Dim& count) {
    const Value rows = b.take(c.ranked(input, 2), chosen, 0);
    return is_packed ? unpack_codes(b, rows, count, bits) : rows;
  };
  const Dim blocks = ceil_div(width, block);
  const Value scale = b.take(b.assume_shape(c[2], {table.dim(0), blocks}), chosen, 0);
  const Value zero = c.has(3) ? spread_blocks(b, codes(3, blocks), 1, block, width)
                              : b.scalar(is_packed ? 1 << (bits - 1) : 0, table.dtype());
  const Value y = dequantize(b, codes(0, width), spread_blocks(b, scale, 1, block, width), zero);
  return b.unflatten(y, 0, c[1].shape());
}

constexpr std::string_view kConvAttributes = "auto_pad dilations group kernel_shape pads strides";

const Family kQuantizedProducts(
    "Quantisation",
    {
        {"ConvInteger", conv_integer, 4, kConvAttributes},
        {"MatMulInteger", matmul_integer, 4},
        {"QLinearConv", quantized_conv, 9, kConvAttributes},
        {"QLinearMatMul", quantized_matmul, 8},
        {"com.microsoft.DynamicQuantizeMatMul", dynamic_quantize_matmul, 5},
        {"com.microsoft.GatherBlockQuantized", gather_blocks, 4, "bits block_size gather_axis quantize_axis",
         "Rows of a matrix of integers, with the blocks along them."},
        {"com.microsoft.MatMulIntegerToFloat", matmul_integer_to_float, 7},
        {"com.microsoft.MatMulNBits", matmul_n_bits, 6, "K N accuracy_level bits block_size weight_prepacked",
         "2, 4 or 8 bits. No `g_idx` or prepacked weights."},
        {"com.microsoft.QGemm", quantized_gemm, 9, "alpha transA transB"},
    });

}  // namespace

Value real_matmul(Builder& b, Value a, Value a_scale, Value a_zero, Value w, Value w_scale, Value w_zero) {
  const Value scale = b.mul(widened(b, by_row(b, a_scale)), widened(b, by_column(b, w_scale)));
  return b.mul(b.cast(integer_matmul(b, a, a_zero, w, w_zero), scale.dtype()), scale);
}

}  // namespace kiln::network
