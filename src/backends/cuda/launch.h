// What a tactic proposes: kernel calls whose sizes and addresses stay symbolic until a batch binds them.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "compiler/region.h"

namespace kiln::cuda {

/// A place in device memory.
struct Address {
  enum class Space : u8 { Buffer, Workspace, Packed };
  Space space = Space::Buffer;
  int index = 0;  ///< a position in Region::buffers or Proposal::packed
  Dim byte_offset;

  /// The first element of an array.
  static Address of(const Region& region, const Strided& array);
  static Address workspace(Dim byte_offset = 0) { return {Space::Workspace, 0, std::move(byte_offset)}; }
  static Address packed(int index, Dim byte_offset = 0) {
    return {Space::Packed, index, std::move(byte_offset)};
  }
};

/// A TMA descriptor. Axes are listed fastest first. What lies outside the array reads as zero. No size may be
/// 0 when the kernel runs.
struct TensorMap {
  /// Makes a box hold `pixels` pixels of `channels` channels. The corners have an entry for each spatial
  /// axis.
  struct Im2col {
    Shape lower_corner, upper_corner;
    int channels = 0, pixels = 0;
  };

  DType dtype = DType::F16;
  Address address;
  Shape sizes;
  Shape byte_strides;     ///< for each axis but the first
  Extents box;            ///< unused with im2col
  Extents steps;          ///< between the elements that a box takes along each axis; empty for all 1
  int swizzle_bytes = 0;  ///< 0, 32, 64 or 128
  bool round_to_tf32 = false;
  std::optional<Im2col> im2col;
};

/// The bytes of one kernel parameter: a value, or a struct laid out as C++ would. The functions in `arg` make
/// them. A kernel whose parameters have other sizes does not compile.
struct Argument {
  struct Integer {
    Dim value;
    int bytes;
  };
  struct Divisor {
    Dim value;
    bool wide;
  };
  struct FaultWord {};
  struct UpcomingWeights {};
  struct Field {
    std::variant<Integer, Divisor, Address, TensorMap, FaultWord, UpcomingWeights> value;
    int offset = 0;
  };

  std::vector<Field> fields;
  int bytes = 0;
  int alignment = 1;
};

namespace arg {
Argument int32(Dim value);
Argument int64(Dim value);
/// An i64 if `wide`, else an i32.
Argument index(Dim value, bool wide);
Argument float32(float value);
Argument float64(double value);
/// A device::Divisor, for a value in 0..2^31-1, or else a device::WideDivisor.
Argument divisor(Dim value, bool wide = false);
Argument pointer(Address address);
/// A device::TensorMap, which the kernel must take as `const __grid_constant__`.
Argument tensor_map(TensorMap map);
/// A device::FaultWord.
Argument fault_word();
/// A device::UpcomingWeights.
Argument upcoming_weights();
Argument structure(const std::vector<Argument>& members);
}  // namespace arg

/// A member of a kernel's settings: `static constexpr` for a number or flag, `using` for an element type.
struct Setting {
  Setting(std::string_view name, bool flag);
  Setting(std::string_view name, int number);
  Setting(std::string_view name, i64 number) : Setting(name, static_cast<int>(number)) {}
  Setting(std::string_view name, DType dtype);
  std::string declaration;
};

/// The body of a struct with those members, for KernelCall::types.
std::string settings(const std::vector<Setting>& members);

inline constexpr std::array<i64, 3> kMaxGrid{(i64{1} << 31) - 1, 65535, 65535};

/// One launch of a `__global__` function template in namespace kiln::device.
struct KernelCall {
  std::string header;  ///< a file in kernels/
  std::string function;
  /// Each template argument is a struct with this body: settings(), or a ProgramCode's text.
  std::vector<std::string> types;
  std::vector<Argument> arguments;
  /// In blocks. An empty grid launches nothing; the candidate's guard gains the limits on y and z.
  std::array<Dim, 3> grid{1, 1, 1};
  int threads = 0;
  Dim shared_bytes = 0;  ///< dynamic
  std::array<int, 3> cluster{1, 1, 1};
  /// The driver runs all blocks at once, so they may wait for one another. There is at most one for each SM,
  /// and no cluster.
  bool cooperative = false;
};

/// Work that a library puts on a stream, which may be capturing. Contexts on many threads may call it at
/// once.
struct LibraryCall {
  std::vector<Address> addresses;
  std::function<void(std::span<void* const> addresses, const Bindings& sizes, void* stream)> enqueue;
  bool (*installed)() = nullptr;
  /// Called whenever a kernel is loaded, with the device current. Throws Error if the library refuses.
  std::function<void()> prepare;
};

/// A candidate, as tactics describe it. See Candidate for the first five members.
struct Proposal {
  std::string name;
  double estimated_seconds = 0;
  Dim guard = 1;
  bool plain = false;
  Dim workspace_bytes = 0;
  /// Each makes, from the weights of the region being loaded, a tensor that the kernel keeps on the device.
  /// Weights that no Address names are not uploaded.
  std::vector<std::function<Tensor(const Region&)>> packed;
  /// They run one after another.
  std::vector<std::variant<KernelCall, LibraryCall>> calls;
};

/// Visits each Address in the calls of a Proposal, which may be const.
void for_each_address(auto& proposal, const auto& visit) {
  for (auto& call : proposal.calls) {
    if (auto* library = std::get_if<LibraryCall>(&call)) {
      for (auto& address : library->addresses) visit(address);
      continue;
    }
    for (auto& argument : std::get<KernelCall>(call).arguments) {
      for (auto& field : argument.fields) {
        if (auto* address = std::get_if<Address>(&field.value)) visit(*address);
        if (auto* map = std::get_if<TensorMap>(&field.value)) visit(map->address);
      }
    }
  }
}

}  // namespace kiln::cuda
