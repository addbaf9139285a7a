#include "vulkan/base/disk_cache.h"

#include <gtest/gtest.h>
#include <sys/resource.h>

#include <csignal>
#include <fstream>
#include <random>
#include <thread>

namespace torch_vk::vulkan {
namespace {

namespace fs = std::filesystem;

class DiskCacheTest : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(folder); }

  fs::path entry(std::string_view key) const { return folder / digest(key); }

  const fs::path folder =
      fs::temp_directory_path() / ("torch-vk-test-" + std::to_string(std::random_device()()));
  const DiskCache cache{folder};
  const std::vector<uint32_t> words = std::vector<uint32_t>(1000, 7);
};

TEST_F(DiskCacheTest, KeepsEntriesPrivate) {
  cache.store("key", words);
  EXPECT_EQ(cache.load("key"), words);
  EXPECT_EQ(cache.load("key of another driver"), std::nullopt);
  EXPECT_EQ(fs::status(folder).permissions(), fs::perms::owner_all);
  EXPECT_EQ(fs::status(entry("key")).permissions(), fs::perms::owner_read | fs::perms::owner_write);

  fs::permissions(folder, fs::perms::all);
  EXPECT_EQ(cache.load("key"), std::nullopt);
}

TEST_F(DiskCacheTest, DamagedAndForeignEntriesAreMissesThatHeal) {
  for (const char* key : {"cut", "changed", "renamed"}) cache.store(key, words);
  fs::resize_file(entry("cut"), 500);
  std::fstream(entry("changed")).seekp(100) << "x";
  fs::rename(entry("renamed"), entry("other"));
  std::ofstream(entry("foreign")) << std::string(100, '?');
  std::ofstream(entry("empty")).close();
  for (const char* key : {"cut", "changed", "other", "foreign", "empty"}) {
    EXPECT_EQ(cache.load(key), std::nullopt) << key;
    cache.store(key, words);
    EXPECT_EQ(cache.load(key), words) << key;
  }
  fs::create_directory(entry("folder"));
  cache.store("folder", words);
  EXPECT_EQ(cache.load("folder"), std::nullopt);
}

TEST_F(DiskCacheTest, AFolderThatCannotBeMadeOnlyMisses) {
  std::ofstream(folder) << "a file is in the way";
  const DiskCache blocked(folder / "cache");
  blocked.store("key", words);
  EXPECT_EQ(blocked.load("key"), std::nullopt);
}

TEST_F(DiskCacheTest, AFullDiskLeavesNothingBehind) {
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit full{100, usual.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &full);
  cache.store("key", words);
  setrlimit(RLIMIT_FSIZE, &usual);
  EXPECT_TRUE(fs::is_empty(folder));
}

TEST_F(DiskCacheTest, ReadersNeverSeeHalfAnEntry) {
  cache.store("key", words);
  std::array<std::jthread, 3> users;
  for (std::jthread& user : users) {
    user = std::jthread([&] {
      const DiskCache own(folder);
      for (int round = 0; round < 100; ++round) {
        own.store("key", words);
        EXPECT_EQ(own.load("key"), words);
      }
    });
  }
}

TEST_F(DiskCacheTest, StaysWithinItsSizeAndSparesOtherFiles) {
  constexpr uint64_t kMostBytes = 100'000;
  const DiskCache small(folder, kMostBytes);
  small.store("first", words);
  std::ofstream(folder / "notes.txt") << "the user's own";
  std::ofstream(entry("named like ours")) << "the user's own";
  std::ofstream(entry("a checkpoint") += ".pt") << "the user's own";
  for (int key = 0; key < 200; ++key) small.store(std::to_string(key), words);
  uint64_t total = 0;
  for (const auto& file : fs::directory_iterator(folder)) total += file.file_size();
  EXPECT_LE(total, kMostBytes);
  EXPECT_EQ(small.load("first"), std::nullopt);
  EXPECT_EQ(small.load("199"), words);
  EXPECT_TRUE(fs::exists(folder / "notes.txt"));
  EXPECT_TRUE(fs::exists(entry("named like ours")));
  EXPECT_TRUE(fs::exists(entry("a checkpoint") += ".pt"));
}

}  // namespace
}  // namespace torch_vk::vulkan
