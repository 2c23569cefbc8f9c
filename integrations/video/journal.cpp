#include "video/journal.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstring>
#include <set>

#include "common/messages.h"
#include "kiln/file.h"
#include "kiln/version.h"

namespace kiln::video {
namespace {

namespace fs = std::filesystem;

// Changes when a file, or any file of a folder, does.
std::string stamp(const fs::path& path) {
  if (fs::is_directory(path)) {
    std::string text;
    for (const fs::path& file : std::set<fs::path>(fs::directory_iterator(path), {})) text += stamp(file);
    return text;
  }
  if (!fs::is_regular_file(path)) return "stream\n";
  return fmt::format("{} {} {}\n", path.filename().string(), fs::file_size(path),
                     fs::last_write_time(path).time_since_epoch().count());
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
      overwrite_(options.overwrite) {
  std::error_code absent;
  for (const fs::path& read : {options.source, options.model}) {
    if (fs::equivalent(read, output_, absent)) tools::fail("the output would replace {}", read.string());
  }
  require_free(output_, overwrite_);
  if (options.resume && !fs::is_regular_file(options.source) && !fs::is_directory(options.source))
    tools::fail("a job that reads a pipe cannot be resumed");
  fs::create_directory(folder_);
  lock();

  const std::pair<std::string, std::string> facts[] = {{"source", stamp(options.source)},
                                                       {"model", stamp(options.model)},
                                                       {"options", options.decisive},
                                                       {"version", std::string(version())}};
  for (; fs::exists(times_file(segments_)); ++segments_) frames_ += std::ssize(times_of(segments_));
  if (segments_ > 0 && options.resume) {
    for (const auto& [name, fact] : facts) {
      if (as_text(read_file(folder_ / name)) == fact) continue;
      throw Error(fmt::format("cannot resume: the job's {} changed", name),
                  "to start again, use --overwrite alone");
    }
    tools::tell(LogLevel::Info, fmt::format("resuming after frame {}", frames_));
    return;
  }
  if (segments_ > 0 && !overwrite_) {
    throw Error(fmt::format("{} holds {} finished frames", folder_.string(), frames_),
                "--resume carries on from them, and --overwrite starts again");
  }
  // The first segment goes first, so that an interruption here leaves nothing to resume.
  fs::remove(times_file(0));
  for (const fs::path& file : std::set<fs::path>(fs::directory_iterator(folder_), {})) {
    if (file.filename() != "kiln-job") fs::remove_all(file);
  }
  segments_ = 0;
  frames_ = 0;
  for (const auto& [name, fact] : facts) write_file(folder_ / name, fact);
}

Journal::~Journal() {
  lock_.reset();
  std::error_code ignored;
  if (segments_ == 0) fs::remove_all(folder_, ignored);
}

// An encoder inherits the lock, so one that outlives this process keeps others out until it ends.
void Journal::lock() {
  const fs::path marker = folder_ / "kiln-job";
  if (!fs::exists(marker) && !fs::is_empty(folder_)) tools::fail("{} is in the way", folder_.string());
  std::FILE* file = std::fopen(marker.c_str(), "a");
  if (file == nullptr) tools::fail("cannot write {}: {}", marker.string(), std::strerror(errno));
  lock_.reset(file, [](std::FILE* owned) { std::fclose(owned); });
  if (flock(fileno(file), LOCK_EX | LOCK_NB) != 0) tools::fail("another job is writing {}", output_.string());
}

fs::path Journal::times_file(int segment) const { return folder_ / fmt::format("{}.times", segment); }

std::vector<Time> Journal::times_of(int segment) const {
  const Tensor bytes = read_file(times_file(segment));
  const std::span times(static_cast<const Time*>(bytes.data()), bytes.bytes() / sizeof(Time));
  return {times.begin(), times.end()};
}

void Journal::record(const std::vector<Time>& times) {
  write_file(times_file(segments_),
             std::string_view(reinterpret_cast<const char*>(times.data()), times.size() * sizeof(Time)));
  ++segments_;
  frames_ += std::ssize(times);
}

void Journal::publish(const fs::path& result) {
  require_free(output_, overwrite_);
  sync_file(result);
  fs::rename(result, output_);
  segments_ = 0;
}

void sync_file(const fs::path& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  const int error = file < 0 || fsync(file) != 0 ? errno : 0;
  if (file >= 0) close(file);
  if (error != 0) tools::fail("cannot write {}: {}", path.string(), std::strerror(error));
}

}  // namespace kiln::video
