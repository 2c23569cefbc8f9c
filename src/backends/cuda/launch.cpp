#include "backends/cuda/launch.h"

#include <algorithm>

#include "backends/cuda/codegen/program_code.h"

namespace kiln::cuda {

Address Address::of(const Region& region, const Strided& array) {
  return {Space::Buffer, array.buffer, array.offset * bytes_of(region.buffers[array.buffer].dtype)};
}

namespace arg {

Argument int32(Dim value) { return {{{Argument::Integer{std::move(value), 4}}}, 4, 4}; }
Argument int64(Dim value) { return {{{Argument::Integer{std::move(value), 8}}}, 8, 8}; }
Argument index(Dim value, bool wide) { return wide ? int64(std::move(value)) : int32(std::move(value)); }
Argument float32(float value) { return int32(bit_cast<i32>(value)); }
Argument float64(double value) { return int64(bit_cast<i64>(value)); }
Argument divisor(Dim value, bool wide) {
  return {{{Argument::Divisor{std::move(value), wide}}}, wide ? 24 : 12, wide ? 8 : 4};
}
Argument pointer(Address address) { return {{{std::move(address)}}, 8, 8}; }
Argument tensor_map(TensorMap map) { return {{{std::move(map)}}, 128, 64}; }
Argument fault_word() { return {{{Argument::FaultWord{}}}, 16, 8}; }

Argument upcoming_weights() { return {{{Argument::UpcomingWeights{}}}, 16, 8}; }

Argument structure(const std::vector<Argument>& members) {
  Argument whole;
  for (const Argument& member : members) {
    const int start = static_cast<int>(round_up(i64{whole.bytes}, i64{member.alignment}));
    for (const Argument::Field& field : member.fields)
      whole.fields.push_back({field.value, start + field.offset});
    whole.bytes = start + member.bytes;
    whole.alignment = std::max(whole.alignment, member.alignment);
  }
  whole.bytes = static_cast<int>(round_up(std::max<i64>(whole.bytes, 1), i64{whole.alignment}));
  return whole;
}

}  // namespace arg

Setting::Setting(std::string_view name, bool flag)
    : declaration(fmt::format("static constexpr bool {} = {};", name, flag)) {}
Setting::Setting(std::string_view name, int number)
    : declaration(fmt::format("static constexpr int {} = {};", name, number)) {}
Setting::Setting(std::string_view name, DType dtype)
    : declaration(fmt::format("using {} = {};", name, device_type(dtype))) {}

std::string settings(const std::vector<Setting>& members) {
  std::string body;
  for (const Setting& member : members) body += fmt::format("  {}\n", member.declaration);
  return body;
}

}  // namespace kiln::cuda
