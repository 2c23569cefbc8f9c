#include "backends/cuda/device/loaded_kernel.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>

#include "backends/cuda/device/tensor_map.h"

namespace kiln::cuda {
namespace {

/// The members of a device::Divisor or WideDivisor. With numbers of N bits, n / value is
/// n * multiplier >> (N - 1 + log2(value)), where the logarithm is rounded up.
template <class Bits>
std::array<Bits, 3> divisor_members(i64 value) {
  constexpr int kNumberBits = 8 * sizeof(Bits) - 1;
  if (value <= 0 || static_cast<u64>(value) >> kNumberBits != 0) return {};  // every quotient is 0
  const int log2 = std::bit_width(static_cast<u64>(value - 1));
  const auto multiplier = ((static_cast<unsigned __int128>(1) << (kNumberBits + log2)) + value - 1) / value;
  return {static_cast<Bits>(value), static_cast<Bits>(multiplier),
          static_cast<Bits>(sizeof(Bits) == 4 ? kNumberBits + log2 : log2)};
}

template <class T>
void put(std::byte* to, const T& value) {
  std::memcpy(to, &value, sizeof(T));
}

std::vector<void*> argument_pointers(const BoundCall& call) {
  std::vector<void*> pointers;
  pointers.reserve(call.argument_offsets.size());
  for (const int offset : call.argument_offsets)
    pointers.push_back(const_cast<std::byte*>(&call.arguments[offset]));
  return pointers;
}

CUDA_KERNEL_NODE_PARAMS node_settings(const BoundCall& call, void** arguments) {
  const auto [x, y, z] = call.grid;
  return {call.function, x, y, z, call.threads, 1, 1, call.shared_bytes, arguments};
}

/// Which blocks must run together.
std::optional<CUlaunchAttribute> grouping(const BoundCall& call) {
  if (call.cooperative)
    return CUlaunchAttribute{.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE, .value = {.cooperative = 1}};
  const auto [x, y, z] = call.cluster;
  if (x * y * z == 1) return std::nullopt;
  CUlaunchAttribute attribute{CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION};
  attribute.value.clusterDim = {x, y, z};
  return attribute;
}

/// A library has no other way to give its kernels.
Owned<CUgraph> captured(const BoundCall& call) {
  const Owned<CUstream> stream = new_stream(CU_STREAM_NON_BLOCKING);
  KILN_CUDA(cuStreamBeginCapture, stream.get(), CU_STREAM_CAPTURE_MODE_RELAXED);
  CUgraph graph = nullptr;
  try {
    call.enqueue(stream.get(), false);
  } catch (...) {
    if (driver().cuStreamEndCapture(stream.get(), &graph) == CUDA_SUCCESS) driver().cuGraphDestroy(graph);
    throw;
  }
  KILN_CUDA(cuStreamEndCapture, stream.get(), &graph);
  return {graph, driver().cuGraphDestroy};
}

u64 next_serial() {
  static std::atomic<u64> count;
  return ++count;
}

}  // namespace

void BoundCall::enqueue(CUstream stream, bool dependent) const {
  if (library) return library->enqueue(addresses, sizes, stream);
  std::array<CUlaunchAttribute, 2> attributes{};
  CUlaunchConfig config{grid[0], grid[1], grid[2], threads, 1, 1, shared_bytes, stream, attributes.data(), 0};
  if (dependent && overlaps()) {
    CUlaunchAttribute& attribute = attributes[config.numAttrs++];
    attribute.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    attribute.value.programmaticStreamSerializationAllowed = 1;
  }
  if (const auto groups = grouping(*this)) attributes[config.numAttrs++] = *groups;
  KILN_CUDA(cuLaunchKernelEx, &config, function, argument_pointers(*this).data(), nullptr);
}

CUgraphNode BoundCall::add_to(CUgraph graph) const {
  CUgraphNode node = nullptr;
  if (library) {
    KILN_CUDA(cuGraphAddChildGraphNode, &node, graph, nullptr, 0, captured(*this).get());
    return node;
  }
  std::vector<void*> pointers = argument_pointers(*this);
  const CUDA_KERNEL_NODE_PARAMS settings = node_settings(*this, pointers.data());
  KILN_CUDA(cuGraphAddKernelNode, &node, graph, nullptr, 0, &settings);
  if (const auto groups = grouping(*this))
    KILN_CUDA(cuGraphKernelNodeSetAttribute, node, groups->id, &groups->value);
  return node;
}

void BoundCall::update(CUgraphExec graph, CUgraphNode node) const {
  std::vector<void*> pointers = argument_pointers(*this);
  const CUDA_KERNEL_NODE_PARAMS settings = node_settings(*this, pointers.data());
  KILN_CUDA(cuGraphExecKernelNodeSetParams, graph, node, &settings);
}

LoadedKernel::LoadedKernel(const Gpu& gpu, std::shared_ptr<const Proposal> proposal,
                           std::vector<std::shared_ptr<const Function>> functions, const Region& region)
    : proposal_(std::move(proposal)), functions_(std::move(functions)), serial_(next_serial()) {
  for (const auto& pack : proposal_->packed) {
    const Tensor weights = pack(region);
    void* memory = uploads_.emplace_back(gpu.upload(weights)).get();
    packed_.emplace_back(static_cast<std::byte*>(memory), weights.bytes());
  }
  for (const RegionBuffer& buffer : region.buffers) needed_.push_back(!buffer.is_constant());
  for (const auto& call : proposal_->calls) {
    if (const auto* library = std::get_if<LibraryCall>(&call); library && library->prepare) {
      const Gpu::Scope current(gpu);
      library->prepare();
    }
  }
  for_each_address(*proposal_, [&](const Address& address) {
    if (address.space == Address::Space::Buffer) needed_[address.index] = true;
  });
}

void* LoadedKernel::resolve(const Address& address, const Launch& launch, const Bindings& sizes) const {
  void* base = address.space == Address::Space::Buffer   ? launch.buffers[address.index]
               : address.space == Address::Space::Packed ? packed_[address.index].data()
                                                         : launch.workspace;
  return static_cast<std::byte*>(base) + address.byte_offset.evaluate(sizes);
}

void LoadedKernel::write(const Argument::Field& field, const Launch& launch, const Bindings& sizes,
                         const Surroundings& surroundings, std::byte* to) const {
  if (const auto* integer = std::get_if<Argument::Integer>(&field.value)) {
    const i64 value = integer->value.evaluate(sizes);
    std::memcpy(to, &value, integer->bytes);  // the low bytes
  } else if (const auto* divisor = std::get_if<Argument::Divisor>(&field.value)) {
    const i64 value = divisor->value.evaluate(sizes);
    divisor->wide ? put(to, divisor_members<u64>(value)) : put(to, divisor_members<u32>(value));
  } else if (const auto* address = std::get_if<Address>(&field.value)) {
    put(to, resolve(*address, launch, sizes));
  } else if (const auto* map = std::get_if<TensorMap>(&field.value)) {
    put(to, encode(*map, resolve(map->address, launch, sizes), sizes));
  } else if (std::holds_alternative<Argument::UpcomingWeights>(field.value)) {
    // More would push out of the cache what is in use.
    constexpr std::size_t kMostBytes = 12 << 20;
    put(to, surroundings.upcoming_weights.data());
    put(to + sizeof(void*), static_cast<i32>(std::min(surroundings.upcoming_weights.size(), kMostBytes)));
  } else {
    put(to, surroundings.fault_word);
    put(to + sizeof(u32*), launch.id << kFaultBits);
  }
}

std::vector<BoundCall> LoadedKernel::bind(const Launch& launch, const Bindings& sizes,
                                          const Surroundings& surroundings) const {
  std::vector<BoundCall> calls;
  for (std::size_t position = 0; position < proposal_->calls.size(); ++position) {
    if (const auto* library = std::get_if<LibraryCall>(&proposal_->calls[position])) {
      BoundCall& bound = calls.emplace_back(BoundCall{.library = library, .sizes = sizes});
      for (const Address& address : library->addresses)
        bound.addresses.push_back(resolve(address, launch, sizes));
      continue;
    }
    const auto& call = std::get<KernelCall>(proposal_->calls[position]);
    BoundCall bound{.function = functions_[position]->handle,
                    .threads = static_cast<unsigned>(call.threads),
                    .shared_bytes = static_cast<unsigned>(call.shared_bytes.evaluate(sizes)),
                    .cooperative = call.cooperative};
    for (int axis = 0; axis < 3; ++axis) {
      const i64 blocks = std::max<i64>(call.grid[axis].evaluate(sizes), 0);
      ensure(blocks <= kMaxGrid[axis], "{} needs {} blocks along axis {}", proposal_->name, blocks, axis);
      bound.grid[axis] = static_cast<unsigned>(blocks);
      bound.cluster[axis] = call.cluster[axis];
    }
    if (std::ranges::count(bound.grid, 0u) > 0) continue;
    for (const Argument& argument : call.arguments) {
      const int start = static_cast<int>(bound.arguments.size());
      bound.argument_offsets.push_back(start);
      bound.arguments.resize(start + argument.bytes);
      for (const Argument::Field& field : argument.fields) {
        write(field, launch, sizes, surroundings, &bound.arguments[start + field.offset]);
      }
    }
    calls.push_back(std::move(bound));
  }
  return calls;
}

}  // namespace kiln::cuda
