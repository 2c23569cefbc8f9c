#include "common/search_cache.h"

#include <miniz.h>
#include <sys/file.h>

#include <algorithm>
#include <cctype>
#include <cstring>
#include <limits>
#include <nlohmann/json.hpp>
#include <ranges>

#include "common/child.h"
#include "common/messages.h"
#include "common/report.h"
#include "kiln/file.h"
#include "kiln/version.h"

namespace kiln::tools {
namespace {

namespace fs = std::filesystem;

std::string fingerprint(const fs::path& path) {
  const Tensor bytes = read_file(path);
  return fmt::format("{} bytes, CRC {:08x}", bytes.bytes(),
                     mz_crc32(MZ_CRC32_INIT, static_cast<const unsigned char*>(bytes.data()), bytes.bytes()));
}

// A GPU that this process opened would stay open, and take memory from every trial.
std::string describe_device(const std::string& request) {
  return result_in_a_copy([&] { return Device(request).description(); });
}

std::string tuner_version(const std::string& program) { return fmt::format("{} {}", program, version()); }

// JSON has no infinity, so such a loss is null.
Measurement measurement_from(const Json& json, const char* time_key) {
  Measurement result{.milliseconds = json.at(time_key), .accuracy_failed = json.at("accuracy_failed")};
  for (const auto& loss : json.at("accuracy_loss").items()) {
    result.losses[loss.key()] =
        loss.value().is_null() ? std::numeric_limits<double>::infinity() : loss.value().get<double>();
  }
  return result;
}

SearchRequest request_from(const Json& header, const std::string& program) {
  const std::string writer = header.at("tuner_version");
  if (writer != tuner_version(program))
    fail("it was written by {}, and this is {}", writer, tuner_version(program));
  fs::current_path(header.at("directory").get<std::string>());
  for (const auto& file : header.at("fingerprints").items()) {
    if (file.value() == fingerprint(file.key())) continue;
    throw Error(fmt::format("{} has changed since the search began", file.key()), "start a new search");
  }
  const std::string before = header.at("device_description"), now = describe_device(header.at("device"));
  if (now != before) {
    throw Error(fmt::format("its trials were timed on {}, and the device is now {}", before, now),
                "resume it on that device, or start a new search");
  }
  return {.expression = header.at("tuning_expr"),
          .algorithm = header.at("searching_algorithm"),
          .time_limit = header.at("time_limit"),
          .trial_deadline = header.at("trial_deadline"),
          .engine_file = header.at("save_engine").get<std::string>(),
          .keep_all_engines = header.at("save_all_engines"),
          .arguments = header.at("argv")};
}

Trial trial_from(const Json& line, std::size_t index) {
  Trial trial{.index = index, .route = line.at("build_route"), .error = line.at("error_message")};
  if (trial.error.empty()) trial.measurement = measurement_from(line, "gpu_time");
  return trial;
}

}  // namespace

void Measurement::write(const fs::path& path) const {
  write_file(path, json_text({{"gpu_time_ms", milliseconds},
                              {"accuracy_failed", accuracy_failed},
                              {"accuracy_loss", losses}}));
}

Measurement Measurement::read(const fs::path& path) {
  return measurement_from(Json::parse(as_text(read_file(path))), "gpu_time_ms");
}

void SearchCache::create(const fs::path& path, const std::string& program, const SearchRequest& request) {
  if (exists(path))
    throw Error(fmt::format("{} already exists", path.string()), "resume it with --continue, or remove it");
  Json files = Json::object();
  for (const fs::path& file : request.files) {
    if (!file.empty()) files[absolute(file).string()] = fingerprint(file);
  }
  Json header = {{"tuner_version", tuner_version(program)},
                 {"searching_algorithm", request.algorithm},
                 {"tuning_expr", request.expression},
                 {"time_limit", request.time_limit},
                 {"trial_deadline", request.trial_deadline},
                 {"save_engine", request.engine_file.empty() ? "" : absolute(request.engine_file).string()},
                 {"save_all_engines", request.keep_all_engines},
                 {"device", request.device},
                 {"device_description", describe_device(request.device)},
                 {"fingerprints", files},
                 {"directory", fs::current_path().string()},
                 {"argv", request.arguments}};
  header.update(Json::parse(request.description));
  try {
    write_file(path, header.dump() + "\n");
  } catch (const Json::type_error&) {
    fail("a search is recorded as JSON, so its arguments and its folder's name must be UTF-8");
  }
}

SearchCache::SearchCache(const fs::path& path, const std::string& program) try
    : file_(std::fopen(path.c_str(), "r+e")) {
  if (!file_) fail("{}", std::strerror(errno));
  if (flock(fileno(file_.get()), LOCK_EX | LOCK_NB) != 0) fail("another search is using it");
  const fs::path full = absolute(path);
  std::string text(as_text(read_file(path)));
  text.erase(text.rfind('\n') + 1);
  const std::size_t header_end = text.find('\n');
  request_ = request_from(Json::parse(text.substr(0, header_end)), program);
  for (const auto line : std::views::split(std::string_view(text).substr(header_end), '\n')) {
    if (!std::ranges::all_of(line, [](unsigned char c) { return std::isspace(c) != 0; }))
      trials_.push_back(trial_from(Json::parse(line.begin(), line.end()), trials_.size()));
  }
  resize_file(full, text.size());
  std::fseek(file_.get(), 0, SEEK_END);
} catch (const Json::exception&) {
  fail("{} is damaged, or is no record of a search", path.string());
} catch (const Error& error) {
  throw Error(fmt::format("{}: {}", path.string(), error.cause()), error.remedy());
}

void SearchCache::append(const Trial& trial) {
  const Measurement& measured = trial.measurement;
  const Json line = {{"iter", trial.index},
                     {"build_route", trial.route},
                     {"crash", !trial.error.empty()},
                     {"error_message", trial.error},
                     {"accuracy_failed", measured.accuracy_failed},
                     {"accuracy_loss", measured.losses.empty() ? Json() : Json(measured.losses)},
                     {"gpu_time", trial.error.empty() ? Json(measured.milliseconds) : Json()}};
  if (std::fputs((line.dump() + "\n").c_str(), file_.get()) < 0 || std::fflush(file_.get()) != 0) {
    fail("cannot record the trial: {}", std::strerror(errno));
  }
  trials_.push_back(trial);
}

}  // namespace kiln::tools
