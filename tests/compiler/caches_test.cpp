#include <gmock/gmock.h>

#include "base/file.h"
#include "compiler/disk_cache.h"
#include "kiln/timing_cache.h"
#include "support/graphs.h"
#include "support/surroundings.h"

namespace kiln::test {
namespace {

namespace fs = std::filesystem;
using compiler::DiskCache;
using testing::HasSubstr;

TEST(DiskCache, KeepsAnyBytesInAPrivateFolder) {
  const ScratchFolder folder;
  const std::string value("a\n\0b", 4);
  DiskCache(folder.path() / "new").insert("../key", value);
  const DiskCache cache(folder.path() / "new");
  EXPECT_EQ(cache.find("../key"), value);
  EXPECT_EQ(cache.find("other"), std::nullopt);
  EXPECT_EQ(fs::status(folder.path() / "new/v1").permissions(), fs::perms::owner_all);
}

TEST(DiskCache, ADamagedEntryIsAMiss) {
  const ScratchFolder folder;
  const DiskCache cache(folder.path());
  cache.insert("key", "value");
  const fs::path entry = fs::directory_iterator(folder.path() / "v1")->path();
  const std::string whole(as_text(read_file(entry)));
  for (const std::string& damaged :
       {std::string(), whole.substr(0, 5), whole.substr(0, whole.size() - 1), whole + "!"}) {
    write_file(entry, damaged);
    EXPECT_EQ(cache.find("key"), std::nullopt) << damaged;
    cache.insert("key", "value");
    EXPECT_EQ(cache.find("key"), "value");
  }
}

TEST(DiskCache, DoesWithoutAFolderThatItCannotMakeOrTrust) {
  const ScratchFolder folder;
  write_file(folder.path() / "file", "");
  const DiskCache blocked(folder.path() / "file/cache");
  blocked.insert("key", "value");
  EXPECT_EQ(blocked.find("key"), std::nullopt);

  DiskCache(folder.path()).insert("key", "value");
  fs::permissions(folder.path() / "v1", fs::perms::all);
  const LogCapture log;
  EXPECT_EQ(DiskCache(folder.path()).find("key"), std::nullopt);
  EXPECT_THAT(log.text(), HasSubstr("another user can write"));
}

TEST(DiskCache, TrimmingKeepsWhatWasUsedLast) {
  const ScratchFolder folder;
  const DiskCache cache(folder.path());
  for (const char* key : {"a", "b", "c"}) cache.insert(key, std::string(1000, 'x'));
  for (const fs::directory_entry& file : fs::directory_iterator(folder.path() / "v1")) {
    fs::last_write_time(file, file.last_write_time() - std::chrono::hours(1));
  }
  cache.find("b");
  cache.trim(1500);
  for (const std::string_view key : {"a", "b", "c"}) EXPECT_EQ(cache.find(key).has_value(), key == "b");
}

TEST(DiskCache, ClearingLeavesOtherFilesAlone) {
  const ScratchFolder folder;
  const DiskCache cache(folder.path());
  cache.insert("key", "value");
  write_file(folder.path() / "v1/model.onnx", "the user's");
  EXPECT_EQ(cache.usage().entries, 1);
  cache.trim(0);
  EXPECT_EQ(cache.find("key"), std::nullopt);
  EXPECT_TRUE(fs::exists(folder.path() / "v1/model.onnx"));
}

TEST(DiskCache, FindsTheUsersFolder) {
  const struct {
    std::string_view kiln, xdg, home, expected;
  } cases[] = {{"k", "x", ".", "k/v1"},
               {"", "x", ".", "x/kiln/v1"},
               {"", "", ".", ".cache/kiln/v1"},
               {"", "", "missing", ""}};
  for (const auto& [kiln, xdg, home, expected] : cases) {
    const ScratchFolder folder;
    const auto inside = [&](std::string_view name) {
      return name.empty() ? fs::path() : folder.path() / name;
    };
    const ScopedVariable variables[] = {
        {"KILN_CACHE_DIR", inside(kiln)}, {"XDG_CACHE_HOME", inside(xdg)}, {"HOME", inside(home)}};
    DiskCache::of_user().insert("key", "value");
    EXPECT_EQ(fs::is_empty(folder.path() / expected), expected.empty()) << expected;
  }
}

TEST(TimingCache, MergingKeepsItsOwnEntries) {
  TimingCache mine;
  TimingCache theirs;
  mine.insert("shared", "3 my winner");
  theirs.insert("shared", "3 their winner");
  theirs.insert("new", "2 another one");
  mine.merge(theirs.serialize());
  mine.merge("");
  EXPECT_EQ(mine.size(), 2);
  EXPECT_EQ(mine.find("shared"), "3 my winner");
  EXPECT_EQ(mine.find("new"), "2 another one");
}

TEST(TimingCache, RefusesWhatIsCutOrForeign) {
  TimingCache cache;
  cache.insert("key", "1 winner");
  const std::string bytes = cache.serialize();
  cache.clear();
  for (std::size_t size = 1; size < bytes.size(); ++size) {
    EXPECT_THAT(error_of([&] { cache.merge(bytes.substr(0, size)); }), HasSubstr("timing cache")) << size;
  }
  EXPECT_THAT(error_of([&] { cache.merge("something else"); }), HasSubstr("not a timing cache"));
  EXPECT_EQ(cache.size(), 0);
}

}  // namespace
}  // namespace kiln::test
