#include "video/tile_choice.h"

#include <unistd.h>

#include <numeric>

#include "frames/picture_model.h"
#include "video/colour.h"
#include "video/reach.h"

namespace kiln::video {
namespace {

using frames::round_up;
using frames::Size;

// Where no overlap is exact, more than this only costs time.
constexpr std::int64_t kMostInexactRadius = 32;
constexpr double kMebibyte = 1 << 20;

// A small size that the model takes.
Size probe_size(const Options& options, const PortInfo& port) {
  const std::int64_t side =
      round_up(384, options.alignment.value_or(1));  // suits the strides of any usual network
  return frames::size_for(port, {side, side});
}

double budget_bytes(const Options& options) {
  if (options.memory_mib) return static_cast<double>(*options.memory_mib) * kMebibyte;
  double least = 0.5 * static_cast<double>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  for (const std::string& name : options.devices) {
    const Device device(name);
    if (device.is_gpu()) least = std::min(least, 0.8 * static_cast<double>(frames::free_gpu_bytes(device)));
  }
  return least;
}

// For one device, from an untuned engine of a small size.
double bytes_per_pixel(const Options& options, const TilingProblem& problem, const PortInfo& port) {
  const Size size = probe_size(options, port);
  const int streams = options.streams;
  const Extents shape = frames::picture_shape(problem.channels, size);
  BuilderConfig config = problem.config;
  config.level = 0;
  config.profiles = {{.shapes = {{port.name, {shape, shape, shape}}}}};
  const Engine engine = build(*problem.model.network(), config);
  // The model's input and output lie in the arena, with about as much again for the conversions. A lane holds
  // the same pictures as codes.
  const auto ports = static_cast<double>(DeviceTensor{DType::F32, shape}.bytes() +
                                         DeviceTensor{DType::F32, engine.outputs()[0].shape}.bytes());
  const double bytes = streams * (static_cast<double>(engine.arena_bytes()) + 2 * ports) +
                       frames::lanes_for(engine.device(), streams) * ports / 2;
  return bytes / static_cast<double>(size.width * size.height);
}

// Cuts the longer side into one more tile until one fits.
Size tile_within(double pixels, Size frame, std::int64_t overlap, std::int64_t alignment) {
  Size counts = {1, 1}, tile = frame;
  const auto part = [&](std::int64_t length, std::int64_t count) {
    return round_up((length + 2 * overlap * (count - 1) + count - 1) / count, alignment);
  };
  while (static_cast<double>(tile.width * tile.height) > pixels) {
    if (std::max(tile.width, tile.height) <= 3 * overlap + alignment)
      throw Error("the memory holds no tile that is worth its overlap", "raise --memory, or lower --streams");
    if (tile.width >= tile.height) {
      tile.width = part(frame.width, ++counts.width);
    } else {
      tile.height = part(frame.height, ++counts.height);
    }
  }
  return tile;
}

Size tile_for_engine(const Engine& engine, const PortInfo& port, std::int64_t channels, Size frame) {
  for (const Profile& profile : engine.profiles()) {
    if (!profile.shapes.contains(port.name)) return frame;
    if (profile.shapes.at(port.name).contains(frames::picture_shape(channels, frame))) return frame;
  }
  const Extents typical = engine.typical_shape(port.name);
  return engine.profiles().empty() ? frame : Size{typical[3], typical[2]};
}

}  // namespace

frames::Tiling choose_tiling(const Options& options, const TilingProblem& problem) {
  const std::optional<Network>& network = problem.model.network();
  const PortInfo port = problem.model.inputs()[0];
  const Extents probe = frames::picture_shape(problem.channels, probe_size(options, port));
  const Reach reach = network ? reach_of(*network, probe) : Reach{};
  const std::int64_t chroma_step = problem.subsampled ? 2 : 1;
  const std::int64_t alignment = std::lcm(options.alignment.value_or(reach.alignment), chroma_step);
  const std::int64_t radius =
      reach.global_op.empty() ? reach.radius : std::min(reach.radius, kMostInexactRadius);
  const std::int64_t overlap =
      round_up(options.overlap.value_or(radius + (problem.subsampled ? kChromaReach : 0)), alignment);
  const auto aligned = [&](Size size) {
    return Size{round_up(size.width, alignment), round_up(size.height, alignment)};
  };
  const Size frame = aligned(problem.frame);

  Size tile = frame;
  if (options.tile) {
    tile =
        aligned({std::min(options.tile->width, frame.width), std::min(options.tile->height, frame.height)});
  } else if (!network) {
    tile = tile_for_engine(problem.model.engine(), port, problem.channels, frame);
  } else if (port.shape[2] == kUnknownExtent && port.shape[3] == kUnknownExtent) {
    const double cost = bytes_per_pixel(options, problem, port), budget = budget_bytes(options);
    tools::tell(LogLevel::Info,
                fmt::format("whole frames need about {}, of {} allowed",
                            tools::size_text(cost * static_cast<double>(frame.width * frame.height)),
                            tools::size_text(budget)));
    tile = tile_within(budget / cost, frame, overlap, alignment);
  }
  tile = frames::size_for(port, tile);
  if (tile.width % chroma_step != 0 || tile.height % chroma_step != 0)
    tools::fail("the model takes {}x{}, but subsampled chroma needs even sizes", tile.width, tile.height);

  if (tile.width >= frame.width && tile.height >= frame.height) {
    tools::tell(LogLevel::Info,
                fmt::format("one tile of {}x{}, alignment {}", tile.width, tile.height, alignment));
    return {frame, tile};
  }
  if (!network && !options.overlap)
    throw Error("the engine must run in tiles, and does not say how far it looks",
                "give --overlap, or the ONNX file");
  if (!reach.global_op.empty() && !options.tile) {
    throw Error(
        fmt::format("the frames need tiles, but the model's {} looks beyond any overlap", reach.global_op),
        fmt::format("to accept seams, add --tile {}x{}", tile.width, tile.height));
  }
  if (!reach.global_op.empty())
    tools::tell(LogLevel::Warning,
                fmt::format("the model's {} differs between tiles: seams may show", reach.global_op));
  tools::tell(LogLevel::Info, fmt::format("tiles of {}x{}, overlap {}, alignment {}", tile.width, tile.height,
                                          overlap, alignment));
  return {frame, tile, {overlap, overlap}};
}

}  // namespace kiln::video
