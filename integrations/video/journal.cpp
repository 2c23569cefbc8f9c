#include "video/journal.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstring>
#include <set>

#include "common/messages.h"
#include "common/model.h"
#include "kiln/file.h"
#include "kiln/version.h"

namespace kiln::video {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMarker = "kiln-job";

std::set<fs::path> files_in(const fs::path& folder) { return {fs::directory_iterator(folder), {}}; }

template <class T>
void write_records(const fs::path& path, std::span<const T> records) {
  write_file(path, std::string_view(reinterpret_cast<const char*>(records.data()), records.size_bytes()));
}

template <class T>
std::vector<T> read_records(const fs::path& path) {
  const Tensor bytes = read_file(path);
  const std::span records(static_cast<const T*>(bytes.data()), bytes.bytes() / sizeof(T));
  return {records.begin(), records.end()};
}

// Changes when a file, or any file of a folder, does.
std::string stamp(const fs::path& path) {
  if (fs::is_directory(path)) {
    std::string text;
    for (const fs::path& file : files_in(path)) text += stamp(file);
    return text;
  }
  if (!fs::is_regular_file(path)) return "stream\n";
  return fmt::format("{} {} {}\n", path.filename().string(), fs::file_size(path),
                     fs::last_write_time(path).time_since_epoch().count());
}

// With the files that hold an ONNX model's weights.
std::string model_stamp(const fs::path& path) {
  if (tools::Model::is_saved_engine(path)) return stamp(path);
  std::string text;
  for (const fs::path& file : tools::Model(path, {}).files()) text += stamp(file);
  return text;
}

void require_free(const fs::path& output, bool overwrite) {
  if (fs::is_directory(output)) {
    if (!fs::is_empty(output)) tools::fail("the folder {} is not empty", output.string());
  } else if (fs::exists(output) && !fs::is_regular_file(output)) {
    throw Error(output.string() + " is not a plain file", "-o - writes y4m to standard output");
  } else if (fs::exists(output) && !overwrite) {
    throw Error(output.string() + " exists", "--overwrite replaces it once the new one is complete");
  }
}

}  // namespace

Journal::Journal(const Options& options)
    : output_(options.output.has_filename() ? options.output : options.output.parent_path()),
      folder_(output_.string() + ".part"),
      overwrite_(options.overwrite),
      segment_frames_(options.segment_frames),
      worth_keeping_(options.segments.has_value()) {
  std::error_code absent;
  for (const fs::path& read : {options.source, options.model}) {
    if (fs::equivalent(read, output_, absent)) tools::fail("the output would replace {}", read.string());
  }
  require_free(output_, overwrite_);
  const bool reads_pipe = !fs::is_regular_file(options.source) && !fs::is_directory(options.source);
  if (reads_pipe && (options.resume || options.segments))
    tools::fail("a job that reads a pipe cannot be resumed or shared");
  const std::pair<std::string, std::string> facts[] = {{"source", stamp(options.source)},
                                                       {"model", model_stamp(options.model)},
                                                       {"options", options.decisive},
                                                       {"version", std::string(version())}};

  std::error_code error;
  if (fs::create_directory(folder_, error); error)
    tools::fail("cannot make {}: {}", folder_.string(), error.message());
  if (!fs::is_empty(folder_) && !fs::exists(folder_ / kMarker))
    tools::fail("{} is in the way", folder_.string());
  const bool shares = options.resume && options.segments;
  job_lock_ = lock(folder_ / kMarker, (shares ? LOCK_SH : LOCK_EX) | LOCK_NB);

  for (const fs::path& file : files_in(folder_)) {
    if (file.extension() == ".times") finished_frames_ += std::ssize(read_records<Time>(file));
  }
  if (finished_frames_ > 0 && !options.resume && !overwrite_) {
    throw Error(fmt::format("{} holds {} finished frames", folder_.string(), finished_frames_),
                "--resume carries on from them, and --overwrite starts again");
  }
  if (!shares && !(options.resume && finished_frames_ > 0)) clear();
  for (const auto& [name, fact] : facts) {
    if (finished_frames_ == 0 && !fs::exists(folder_ / name)) write_file(folder_ / name, fact);
    if (as_text(read_file(folder_ / name)) == fact) continue;
    throw Error(fmt::format("cannot resume: the job's {} changed", name),
                "to start again, use --overwrite alone");
  }
  if (finished_frames_ == 0) return;
  worth_keeping_ = true;
  if (!shares)
    tools::tell(LogLevel::Info, fmt::format("carrying on from {} finished frames", finished_frames_));
}

Journal::~Journal() {
  job_lock_.reset();
  segment_lock_.reset();
  std::error_code ignored;
  if (!worth_keeping_) fs::remove_all(folder_, ignored);
}

// The records go first and from the last, so that those which an interruption leaves are still true.
void Journal::clear() {
  std::set<std::int64_t, std::greater<>> segments;
  for (const fs::path& file : files_in(folder_)) {
    if (file.extension() == ".times") segments.insert(std::stoll(file.stem()));
  }
  for (const std::int64_t segment : segments) fs::remove(times_file(segment));
  for (const fs::path& file : files_in(folder_)) {
    if (file.filename() != kMarker) fs::remove_all(file);
  }
  finished_frames_ = 0;
}

// An encoder inherits the locks, so one that outlives this process keeps others out until it ends.
Journal::Lock Journal::lock(const fs::path& file, int operation) const {
  std::FILE* opened = std::fopen(file.c_str(), "a+");
  if (opened == nullptr) tools::fail("cannot write {}: {}", file.string(), std::strerror(errno));
  Lock held(opened, [](std::FILE* owned) { std::fclose(owned); });
  if (flock(fileno(opened), operation) == 0) return held;
  if (errno == EWOULDBLOCK) tools::fail("another job is writing {}", output_.string());
  tools::fail("cannot lock {}: {}", file.string(), std::strerror(errno));
}

fs::path Journal::times_file(std::int64_t segment) const {
  return folder_ / fmt::format("{}.times", segment);
}

std::int64_t Journal::segments_for(std::int64_t frames) const {
  return frames::round_up(frames, segment_frames_) / segment_frames_;
}

std::vector<Time> Journal::times_of(std::int64_t segment) const {
  return read_records<Time>(times_file(segment));
}

void Journal::begin(std::int64_t segment) {
  segment_lock_ = lock(folder_ / fmt::format("{}.lock", segment), LOCK_EX);
  fs::remove(times_file(segment));  // another process may have just finished what is now written again
  begun_ = segment;
}

void Journal::record(const std::vector<Time>& times) {
  write_records<Time>(times_file(begun_), times);
  segment_lock_.reset();
  worth_keeping_ = true;
}

void Journal::record(const Ending& ending) { write_records<Ending>(folder_ / "ending", {&ending, 1}); }

std::optional<Ending> Journal::ending() const {
  if (!fs::exists(folder_ / "ending")) return std::nullopt;
  const Ending ending = read_records<Ending>(folder_ / "ending").at(0);
  for (std::int64_t segment = 0; segment < segments_for(ending.frames); ++segment) {
    if (!is_finished(segment)) return std::nullopt;
  }
  return ending;
}

void Journal::publish(const fs::path& result) {
  require_free(output_, overwrite_);
  sync_file(result);
  fs::rename(result, output_);
  clear();
  worth_keeping_ = false;
}

void sync_file(const fs::path& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  const int error = file < 0 || fsync(file) != 0 ? errno : 0;
  if (file >= 0) close(file);
  if (error != 0) tools::fail("cannot write {}: {}", path.string(), std::strerror(error));
}

}  // namespace kiln::video
