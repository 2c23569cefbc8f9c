#include "harness.h"

namespace kiln::test {
namespace {

const std::vector<Sizes> kImages{{{"n", 0}, {"h", 5}, {"w", 5}},
                                 {{"n", 2}, {"h", 61}, {"w", 70}},  // several bands for each image
                                 {{"n", 3}, {"h", 5}, {"w", 4}}};

std::string with_vnni(std::string otherwise) {
  return open_cpu()->info().target.find("vnni") != std::string::npos ? "onednn" : std::move(otherwise);
}

/// The scales are powers of two, so every sum is exact and every tie rounds alike.
std::string scaled(std::string_view op, std::string_view x, std::string_view shape, double scale,
                   std::string_view zero) {
  return fmt::format("{0}({1}, broadcast(f32[1,1,1,1]{{{3}}}, shape=[{2}]), broadcast({4}, shape=[{2}]){5})",
                     op, x, shape, scale, zero, op == "quantize" ? ", saturate=1" : "");
}

TEST(CpuQuantized, SumsOfBytes) {
  const auto conv = [](std::string_view x, std::string_view w, std::string_view attrs,
                       std::string_view op = "conv") {
    return fmt::format("input %x: {} input %w: {} output {}(%x, %w, dtype=i32, {})", x, w, op, attrs);
  };
  const std::string strided = conv("i8[n,5,h,w]", "i8[19,5,3,2]",
                                   "groups=1, strides=[2,1], dilations=[2,1], before=[3,0], after=[1,1]");
  const std::string depthwise = conv("u8[n,20,h,w]", "i8[20,1,3,3]",
                                     "groups=20, strides=[1,1], dilations=[1,1], before=[1,1], after=[1,1]");
  const std::string padded = conv("u8[n,2,h,w]", "i8[17,2,1,1]",
                                  "groups=1, strides=[1,1], dilations=[1,1], before=[70,0], after=[0,0]");
  const std::string transposed =
      conv("u8[n,3,h,w]", "i8[3,4,4,4]",
           "groups=1, strides=[2,2], dilations=[1,1], before=[1,1], after=[1,1]", "conv_transpose");
  const std::string kernel = with_vnni("reduce");
  expect_agreement({
      {strided, kernel, kImages},
      {depthwise, kernel, kImages},
      {padded, kernel, kImages},
      {transposed, kernel, kImages},
      // The sums are too large for f32 to hold, and pairs of products for 16 bits.
      {"input %x: u8[1,300,3,4] input %w: i8[5,300,3,3] output conv(add(%x, 246), sub(%w, 123), dtype=i32,"
       " groups=1, strides=[1,1], dilations=[1,1], before=[1,1], after=[1,1])",
       kernel},
      {"input %x: i8[1,300,3,4] input %w: i8[5,300,3,3] output conv(sub(%x, 118), sub(%w, 123), dtype=i32,"
       " groups=1, strides=[1,1], dilations=[1,1], before=[1,1], after=[1,1])",
       kernel},
      {"input %x: u8[1,2100,3,4] input %w: i8[5,2100,1,1] output conv(add(%x, 246), sub(%w, 123), dtype=i32,"
       " groups=1, strides=[1,1], dilations=[1,1], before=[0,0], after=[0,0])",
       kernel},
      {"input %a: u8[m,2100] input %w: i8[2100,3] output matmul(add(%a, 246), sub(%w, 123), dtype=i32)",
       with_vnni("matmul"),
       {{{"m", 2}}}},
      {"input %a: i8[m,3] input %w: i8[3,300] output matmul(%a, %w, dtype=i32)",
       with_vnni("matmul"),
       {{{"m", 600}}}},
  });
}

TEST(CpuQuantized, Epilogues) {
  constexpr std::string_view kShape = "n,20,h,w";
  const auto codes = [&](std::string_view x, double scale, std::string_view zero) {
    return scaled("quantize", x, kShape, scale, zero);
  };
  const auto real = [&](std::string_view x, double scale, std::string_view zero) {
    return scaled("dequantize", x, kShape, scale, zero);
  };
  const std::string layer = fmt::format(
      "input %x: u8[{0}] input %r: i8[{0}] input %w: i8[20,20,1,1] input %wb: i8[20,1,1] input %ws: "
      "i8[20,1,1]"
      " %y = add(conv({1}, {2}, groups=1, dtype=f32, strides=[1,1], dilations=[1,1], before=[0,0], "
      "after=[0,0]),"
      " cast(%wb, dtype=f32)) output ",
      kShape, real("%x", 0.5, "u8[1,1,1,1]{3}"),
      scaled("dequantize", "%w", "20,20,1,1", 0.25, "i8[1,1,1,1]{0}"));
  const std::string residual = real("%r", 2, "i8[1,1,1,1]{1}");
  const std::string rounded = real(codes("%y", 0.125, "u8[1,1,1,1]{100}"), 0.125, "u8[1,1,1,1]{100}");
  const std::vector<std::string> outputs{
      "%y",
      codes("max(%y, 0)", 0.0625, "u8[1,1,1,1]{0}"),
      codes(fmt::format("min(add(%y, {}), 9)", residual), 0.25, "i8[1,1,1,1]{-7}"),
      codes(fmt::format("add({}, {})", residual, rounded), 0.25, "u8[1,1,1,1]{77}"),
      codes("select(less(%y, 0), mul(%y, cast(%ws, dtype=f32)), %y)", 0.25, "i8[1,1,1,1]{0}"),
      codes("abs(%y)", 0.25, "i8[1,1,1,1]{0}"),
      "cast(%y, dtype=i8)",
      codes("add(%y, f32[20,1,1]{nan, inf, -inf, 3e9, 0,0,0,0, 0,0,0,0, 0,0,0,0, 1,2,3,4})", 0.25,
            "u8[1,1,1,1]{9}"),
      fmt::format("transpose({}, perm=[0,3,2,1])", codes("%y", 0.25, "i8[1,1,1,1]{0}")),
  };
  for (const std::string& output : outputs) {
    const std::string text = layer + output;
    const std::string channels_last = layer + fmt::format("transpose({}, perm=[0,2,3,1])", output);
    const std::vector<Sizes> sizes{{{"n", 1}, {"h", 59}, {"w", 61}}, kImages[2]};
    expect_agreement({{text, with_vnni("conv direct, fused input"), {kImages[2]}, kExact},
                      {channels_last, with_vnni("conv direct, fused input"), sizes, kExact}});
  }
}

TEST(CpuQuantized, PoolsOfCodes) {
  for (const std::string_view dtype : {"u8", "i8"}) {
    const std::string text = fmt::format(
        "input %x: {}[n,70,h,w] output pool(%x, kind=max, taps=[3,2], strides=[2,1], dilations=[1,2],"
        " before=[1,2], after=[1,0])",
        dtype);
    expect_agreement({{text, "pool of codes", {kImages[0], kImages[2]}}});
  }
}

}  // namespace
}  // namespace kiln::test
