// What a back end provides. Each is a module, libkiln_<name>.so, that exports kiln_open_backend.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "compiler/region.h"
#include "compiler/schedule.h"
#include "kiln/no_device.h"

namespace kiln {

/// Device code that has to be compiled.
struct CodeSource {
  std::string key;  ///< a digest of all that decides the binary, but for the compiler's version
  std::function<std::string()> compile;  ///< thread-safe; throws Error
};

/// Compiled code, by CodeSource::key.
using Binaries = std::map<std::string, std::string>;

/// A candidate made ready for one region on one device. It is immutable, and contexts on many threads share
/// it. Only the back end that made it can launch it.
class Kernel {
 public:
  virtual ~Kernel() = default;
  /// False for weights of which the kernel keeps a packed copy: they need not be on the device.
  virtual bool reads(int /*buffer*/) const { return true; }
  /// On a device with memory of its own, those copies. Only a refit writes to them.
  virtual std::vector<std::span<std::byte>> packed() const { return {}; }
};

/// One way to run a region. The tuner compiles, checks, times and chooses.
struct Candidate {
  std::string name;  ///< the tactic and its settings; unique within the region, and the same in every process
  double estimated_seconds = 0;  ///< at the typical sizes
  /// What it assumes of symbolic sizes: it may run only where this is nonzero.
  Dim guard = 1;
  /// Simple enough to judge the others by. Each region has one such candidate, and it has no guard.
  bool plain = false;
  Dim workspace_bytes = 0;  ///< uninitialised memory, for each launch
  std::vector<CodeSource> sources;
  /// Takes any region with the same key as the one proposed for, and that region's weights.
  std::function<std::shared_ptr<const Kernel>(const Region&, const Binaries&)> load;
  /// For one that needs an optional library. Finding out is slow, so it is asked only of those about to be
  /// used.
  std::function<bool()> installed = [] { return true; };
};

enum class Fault : u8 { None, BadIndex, Overflow };
inline constexpr int kFaultBits = 2;

struct Launch {
  const Kernel* kernel = nullptr;
  std::vector<void*> buffers;  ///< one for each of the region's
  void* workspace = nullptr;
  /// A kernel that meets a fault writes (id << kFaultBits) | fault to its queue's fault word.
  u32 id = 0;
  /// The earlier launches of the batch that must have finished, by data or by reuse of memory. Running the
  /// batch in order is always right.
  std::vector<int> after;
};

/// Launches that run with no host in between: on a GPU, one CUDA graph.
class Batch {
 public:
  virtual ~Batch() = default;
  /// Called before the first run and whenever sizes, addresses or kernels have changed. Regions with nothing
  /// to store are left out by the caller.
  virtual void bind(std::span<const Launch> launches, const Bindings& sizes) = 0;
  virtual void run() = 0;
};

/// Runs work in order, perhaps asynchronously. One thread uses it at a time.
class Queue {
 public:
  virtual ~Queue() = default;
  virtual std::unique_ptr<Batch> new_batch() = 0;
  /// Either side may be host or device memory. Host memory is complete, or free to change, only after wait().
  virtual void copy(void* to, const void* from, std::size_t bytes) = 0;
  virtual void wait() = 0;
  /// Reads and clears the fault word, without waiting; 0 if nothing was reported.
  virtual u32 take_fault() = 0;
  /// The device's seconds for each of `count` back-to-back calls of `enqueue`.
  virtual std::vector<double> time(int count, const std::function<void()>& enqueue) = 0;
  /// Moves later work to the caller's stream.
  virtual void use_stream(void* /*stream*/) {}
};

struct BackendOptions {
  int device = 0;
  /// Compile for this architecture ("sm_89") with no device: then nothing can be loaded or run.
  std::string architecture;
  /// Settings that only one back end knows, by name. An unknown one is an error.
  std::map<std::string, std::string> knobs;
};

struct DeviceInfo {
  std::string name;  ///< for people
  /// Equal where tuned choices and binaries carry over; includes the knobs. A back end that only compiles has
  /// the target of the devices that it compiles for.
  std::string target;
  bool can_run = true;
  bool shares_host_memory = false;
  /// Ceilings, for cost models and profiles.
  double narrow_flops = 0, f32_flops = 0, bytes_per_second = 0;
  int streams = 1;      ///< the most launches of a batch that run side by side
  i64 cache_bytes = 0;  ///< of the last cache before its memory; 0 if unknown
  /// Whether it multiplies 8-bit floats, or rounds as if it did.
  bool has_fp8 = false;
};

/// Thread-safe.
class Backend : public FusionPolicy {
 public:
  virtual const DeviceInfo& info() const = 0;

  /// The per-device rewrites of a portable graph: expands the named ops that no tactic takes, widens the
  /// types that the device lacks, reshapes ops and weights to suit the tactics, and ends by folding the
  /// weights.
  virtual Graph prepare(const Graph& graph) const = 0;
  /// `typical` holds every symbol.
  virtual std::vector<Candidate> propose(const Region& region, const Bindings& typical) const = 0;

  /// Device memory, aligned to 256 bytes. Throws an Error that says how much was needed.
  virtual std::shared_ptr<void> allocate(std::size_t bytes) const = 0;
  virtual std::unique_ptr<Queue> new_queue() const = 0;
};

/// Stores a new back end in `result`, or throws an Error that names what is missing and the remedy.
using OpenBackend = void(const BackendOptions& options, std::shared_ptr<Backend>& result);

}  // namespace kiln
