#include "compiler/padding.h"

namespace kiln {

bool has_whole_pieces(const RegionBuffer& buffer) {
  return proves_multiple(buffer.size * bits_of(buffer.dtype), 8 * kBufferAlignment);
}

void mark_padding_owners(Schedule& schedule) {
  std::vector<int> writers(schedule.buffers.size());
  for (const Step& step : schedule.steps) {
    for (const Instruction& i : step.region.epilogue.code) {
      if (i.kind == Instruction::Kind::Store) ++writers[step.buffers[i.buffer]];
    }
    for (const Strided& result : step.region.results) ++writers[step.buffers[result.buffer]];
    if (!step.control) continue;
    for (const int buffer : step.buffers) ++writers[buffer];
  }

  for (Step& step : schedule.steps) {
    Program& epilogue = step.region.epilogue;
    for (Instruction& i : epilogue.code) {
      if (i.kind != Instruction::Kind::Store) continue;
      const RegionBuffer& buffer = step.region.buffers[i.buffer];
      const int place = step.buffers[i.buffer];
      i.owns_padding = writers[place] == 1 && schedule.buffers[place].role == Buffer::Role::Temporary &&
                       has_whole_pieces(buffer) && buffer.size != product(epilogue.shape);
    }
  }
}

}  // namespace kiln
