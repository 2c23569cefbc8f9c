// What engine files of version 1 say by name or by number. Lists here may grow, and nothing in them may
// change. tests/python/test_stored_files.py checks what the names mean.
#include <flatbuffers/flexbuffers.h>
#include <gmock/gmock.h>

#include <ranges>

#include "builder/settings_record.h"
#include "ir/op.h"
#include "network/serialize.h"

namespace kiln::test {
namespace {

std::vector<std::string> words_of(std::string_view text) {
  std::vector<std::string> words;
  for (const auto word : std::views::split(text, ' ')) words.emplace_back(word.begin(), word.end());
  return words;
}

TEST(StoredNames, OfOps) {
  for (const std::string& name : words_of(
           "input constant dims iota neg abs sign floor ceil round sqrt rsqrt exp log sin cos tan asin acos "
           "atan sinh cosh tanh asinh acosh atanh erf sigmoid softplus gelu is_nan bit_not add sub mul div "
           "rem "
           "pow min max bit_and bit_or bit_xor shift_left shift_right equal less less_equal select cast "
           "bitcast reshape transpose slice broadcast pad concat gather scatter reduce scan argsort check "
           "bind "
           "if loop matmul conv conv_transpose pool softmax normalize attention resize grid_sample top_k "
           "partial_argsort nms quantize dequantize recurrent plugin")) {
    EXPECT_NE(find_op(name), nullptr) << name;
  }
}

TEST(StoredNames, OfElementTypesInAGraphAndInANetwork) {
  const std::map<i64, std::string_view> types = {
      {1, "f32"},         {2, "u8"},   {3, "i8"},   {4, "u16"},     {5, "i16"},         {6, "i32"},
      {7, "i64"},         {9, "bool"}, {10, "f16"}, {11, "f64"},    {12, "u32"},        {13, "u64"},
      {16, "bf16"},       {21, "u4"},  {22, "i4"},  {17, "f8e4m3"}, {18, "f8e4m3fnuz"}, {19, "f8e5m2"},
      {20, "f8e5m2fnuz"}, {25, "u2"},  {26, "i2"},  {23, "f4e2m1"}, {24, "f8e8m0"}};
  for (const auto& [code, name] : types) {
    ASSERT_TRUE(dtype_named(name).has_value()) << name;
    EXPECT_EQ(network::dtype_of_onnx(code), dtype_named(name)) << name;
  }
}

TEST(StoredNames, OfSettings) {
  runtime::EngineContents contents{.settings = {{"backend", "cpu"},
                                                {"precision", "bf16"},
                                                {"tf32", "on"},
                                                {"io_type", "f16"},
                                                {"workspace_limit", "7"},
                                                {"calibration", "ranges"},
                                                {"prune", "on"},
                                                {"keep_wide.0", "head*"},
                                                {"extra_output.0", "inner"},
                                                {"layer_type.0", "f16 like a b*"},
                                                {"layer_type.1", "f32 for c"}},
                                   .knobs = {{"threads", "1"}}};
  const builder::GraphSettings read = builder::recorded_graph_settings(contents);
  EXPECT_TRUE(read.precision == DType::BF16 && read.tf32 && read.io_type == DType::F16);
  EXPECT_TRUE(read.quantization.cache == "ranges" && read.quantization.prune);
  EXPECT_THAT(read.keep_wide, testing::ElementsAre("head*"));
  EXPECT_THAT(read.extra_outputs, testing::ElementsAre("inner"));
  EXPECT_THAT(read.layer_types, testing::ElementsAre(testing::FieldsAre("a b*", DType::F16, false),
                                                     testing::FieldsAre("c", DType::F32, true)));
  const builder::DeviceSettings device = builder::completed_by(contents, {.device = "cpu"});
  EXPECT_TRUE(device.tuning.workspace_limit == 7 && device.knobs == contents.knobs);

  using enum Quantization;
  for (const auto& [name, format] : {std::pair("int8", Int8),
                                     {"fp8", Fp8},
                                     {"int8-weights", Int8Weights},
                                     {"int4-weights", Int4Weights}}) {
    contents.settings["quantization"] = name;
    EXPECT_EQ(builder::recorded_graph_settings(contents).quantization.format, format) << name;
  }
}

TEST(StoredNames, OfANetworksMembersAndKindsOfAttribute) {
  using namespace network;
  const Tensor tensor = Tensor::zeros(DType::F32, {1});
  const auto empty = std::make_shared<Network>();
  const Attributes attributes = {{"a", i64{7}},
                                 {"b", 0.5},
                                 {"c", "text"},
                                 {"d", std::vector<i64>{7}},
                                 {"e", std::vector{0.5}},
                                 {"f", std::vector<std::string>{"text"}},
                                 {"g", tensor},
                                 {"h", empty},
                                 {"i", AttributeReference{"outer"}},
                                 {"j", Unrepresentable{"reason"}}};
  const Network network{.inputs = {{"x", DType::F16, std::vector<Size>{{-1, "n"}}, true, false, "why"}},
                        .outputs = {{"y"}},
                        .weights = {{"w", tensor}, {"v", Unrepresentable{"reason"}}},
                        .layers = {{"layer", "Op", {"x"}, {"y"}, attributes, "domain", 3}},
                        .functions = {{"domain", "Op", {{"a", i64{1}}}, empty}}};
  std::vector<Tensor> tensors;
  const std::string bytes = serialize(network, tensors);
  std::string text = flexbuffers::GetRoot(reinterpret_cast<const u8*>(bytes.data()), bytes.size()).ToString();
  std::erase_if(text, [](char c) { return c == ' ' || c == '"'; });
  EXPECT_EQ(text,
            "[[[x,10,[[-1,n]],1,0,why]],[[y,1,null,0,0,]],[[w,[0,0]],[v,[1,[reason]]]],"
            "[[layer,Op,[x],[y],[[a,[0,7]],[b,[1,0.5]],[c,[2,text]],[d,[3,[7]]],[e,[4,[0.5]]],[f,[5,[text]]],"
            "[g,[6,1]],[h,[7,[[],[],[],[],[]]]],[i,[8,[outer]]],[j,[9,[reason]]]],domain,3]],"
            "[[domain,Op,[[a,[0,1]]],[[],[],[],[],[]]]]]");
}

}  // namespace
}  // namespace kiln::test
