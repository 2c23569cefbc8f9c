#include "runtime/workspace.h"

#include <algorithm>

#include "base/log.h"
#include "runtime/on_exit.h"

namespace kiln::runtime {
namespace {

std::string names_of(const Origin& origin) {
  constexpr std::size_t kMostNames = 6;
  if (origin.empty()) return "a kernel";
  const auto shown = std::span(origin).first(std::min(origin.size(), kMostNames));
  return fmt::format(
      "node{} '{}'{}", origin.size() > 1 ? "s" : "", fmt::join(shown, "', '"),
      origin.size() > kMostNames ? fmt::format(" and {} more", origin.size() - kMostNames) : "");
}

}  // namespace

Workspace::Workspace(const Backend& backend, const compiler::Plan& plan)
    : backend_(backend), plan_(plan), queue_(backend.new_queue()) {}

Workspace::Workspace(const Backend& backend, const compiler::Plan& plan, Workspace&& earlier)
    : backend_(backend),
      plan_(plan),
      queue_(std::move(earlier.queue_)),
      stream_(earlier.stream_),
      arena_(std::move(earlier.arena_)),
      loan_(std::move(earlier.loan_)),
      allocated_bytes_(earlier.allocated_bytes_),
      defers_faults_(earlier.defers_faults_),
      deferred_(std::move(earlier.deferred_)) {}

void Workspace::use_stream(void* stream) {
  queue_->use_stream(stream);
  stream_ = stream;
}

void* Workspace::shared_stream() {
  constexpr std::uintptr_t kDefaultStream = 1;
  if (stream_ == nullptr) use_stream(reinterpret_cast<void*>(kDefaultStream));
  return stream_;
}

void Workspace::copy(void* to, const void* from, i64 bytes) {
  if (bytes > 0) queue_->copy(to, from, bytes);
}

void Workspace::wait() {
  queue_->wait();
  raise_fault();
}

void Workspace::abandon() noexcept {
  try {
    wait();
  } catch (const Error& error) {
    log(LogLevel::Debug, "after an earlier error: {}", error.cause());
  }
}

void Workspace::raise_fault() {
  std::optional<Error> fault = take_fault();
  if (fault && !defers_faults_) throw *std::move(fault);
  deferred_ = std::move(fault);
}

std::optional<Error> Workspace::take_fault() {
  std::optional<Error> latest = read_fault();
  return deferred_ ? std::exchange(deferred_, {}) : latest;
}

std::optional<Error> Workspace::read_fault() {
  const u32 word = queue_->take_fault();
  if (word == 0) return {};
  const u32 id = word >> kFaultBits;
  ensure(id < plan_.steps.size(), "a fault names step {} of {}", id, plan_.steps.size());
  const std::string where = names_of(plan_.steps[id].step().region.origin);
  if (static_cast<Fault>(word - (id << kFaultBits)) == Fault::BadIndex) {
    return Error(where + ": an index is out of range",
                 "check the inputs that serve as indices, such as token ids");
  }
  return Error(where + ": a value is too large for the narrow float type in which it is stored",
               "rebuild with --keep-wide for those nodes, or with --precision bf16 or fp32");
}

void* Workspace::reserve(DeviceMemory& memory, i64 bytes, i64 kept) {
  allocated_bytes_ -= memory.capacity();
  const OnExit count([&] { allocated_bytes_ += memory.capacity(); });
  return memory.reserve(backend_, *queue_, bytes, kept);
}

void* Workspace::arena(i64 bytes) {
  if (loan_.address && bytes <= loan_.bytes) return loan_.address;
  if (loan_.should_suffice && bytes > loan_.bytes && !loan_.should_suffice()) {
    throw Error(
        fmt::format("these shapes need {} bytes for intermediate values, but the context was given {}", bytes,
                    loan_.bytes),
        "give it as much as the engine's arena_bytes()");
  }
  return reserve(arena_, bytes);
}

void Workspace::resize_arena(i64 bytes) {
  if (arena_.capacity() == round_up(bytes, compiler::kAllocationAlignment)) return;
  if (arena_.address()) queue_->wait();
  allocated_bytes_ -= std::exchange(arena_, {}).capacity();
  if (bytes > 0) reserve(arena_, bytes);
}

void Workspace::lend_arena(void* address, i64 bytes, std::function<bool()> should_suffice) {
  require(compiler::is_aligned(address, compiler::kAllocationAlignment),
          "a context's memory must be aligned to {} bytes", compiler::kAllocationAlignment);
  loan_ = {address, bytes, std::move(should_suffice)};
}

}  // namespace kiln::runtime
