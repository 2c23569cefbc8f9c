// Prints a Program as a device struct that works on a vector: kWidth consecutive elements along one axis.
//
//   struct P {
//     static constexpr int kWidth;
//     static constexpr bool kHasTail;      // the last vector may be partial
//     static constexpr bool kOnlyWeights;  // fetch may come before the wait
//     using Index = ...;   // i32, or i64 if wide
//     using Value = ...;   // the compute type of the result, if there is one
//     struct Args;         // a kernel parameter
//     struct Loaded;       // registers
//
//     // Issues every load that does not depend on the anchor, and uses none: call it early.
//     static Loaded fetch(const Args&, Index i0, Index i1...);
//     // Computes and stores. The anchor may be of any arithmetic type, or left out if the program has none.
//     static void finish(const Args&, const Loaded&, Index i0, Index i1..., const float (&anchor)[kWidth]);
//     // In place of finish, for a program with a result. The anchor comes last, as for finish.
//     static void value(const Args&, const Loaded&, Index i0, Index i1..., Value (&result)[kWidth]);
//   };
//
// There is one index for each axis, counted in elements. It must lie inside the program's shape, and along
// the vector's axis be a multiple of kWidth. Lanes past the end of that axis touch no memory, and their
// results are unspecified. Reshape the program first, with Program::regrouped or reindexed, to the axes that
// the kernel has.
#pragma once

#include <optional>
#include <string>

#include "backends/cuda/launch.h"
#include "compiler/region.h"

namespace kiln::cuda {

struct CodeOptions {
  int axis = -1;  ///< of the vector; a negative one counts from the end
  int width = 1;  ///< a power of two
  /// 64-bit indices, which need no guard.
  bool wide = false;
  /// Guards on symbolic sizes being multiples of the width, wherever that saves a tail or widens an access.
  bool assume_aligned = false;
  /// If given, only what holds for these sizes is assumed.
  const Bindings* typical = nullptr;
  /// Whether 32 bits must also number the elements of the whole shape, and not only those of each axis.
  bool numbers_elements = true;
  /// Static sizes, strides and offsets beyond this are arguments, so that layers and resolutions share
  /// binaries.
  i64 largest_literal = 16;
  /// If given, the two parts of fetch are printed too: fetch_varying, with the loads that change along this
  /// axis, and fetch_steady, with the others. Each takes a Loaded after the indices, and adds its own to
  /// that. The program must have no Lookup.
  std::optional<int> parting_axis;
};

/// What a program makes of a vector.
struct VectorUse {
  /// The most lanes that one load, and one store, reaches as consecutive elements; 0 if there is none.
  int load_width = 0, store_width = 0;
  int loaded_bytes = 0;  ///< sizeof(Loaded), roughly
  i64 instructions = 0;  ///< for the whole vector, very roughly
};

struct ProgramCode : VectorUse {
  std::string text;    ///< the struct's body, for KernelCall::types
  Argument arguments;  ///< its Args
  /// The code is right only where this is nonzero, so it belongs in the proposal's guard.
  Dim guard = 1;
};

/// 32-bit indices stay below this, which leaves room to round them up to a tile.
inline constexpr i64 kMaxNarrowIndex = (i64{1} << 31) - (i64{1} << 24);

ProgramCode print_program(const Program& program, const Region& region, const CodeOptions& options);
/// Quicker than printing.
VectorUse vector_use(const Program& program, const CodeOptions& options);

/// The type that stores `dtype` in device code.
std::string device_type(DType dtype);

}  // namespace kiln::cuda
