#include "core/system/disk_cache.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

namespace tiercel::test {
namespace {

namespace fs = std::filesystem;

class Cache : public testing::Test {
 protected:
  void SetUp() override {
    std::string name = testing::TempDir() + "cache-XXXXXX";
    scratch_ = ::mkdtemp(name.data());
    root_ = scratch_ / "cache";
  }
  void TearDown() override {
    ::unsetenv("TIERCEL_CACHE_BYTES");
    fs::remove_all(scratch_);
  }

  fs::path scratch_;
  fs::path root_;
  std::string key_ = digest("key");
};

TEST_F(Cache, IsPrivateToItsOwner) {
  DiskCache(root_, "kernels").keep(key_, "code");
  for (const fs::path& path : {root_, root_ / "kernels", root_ / "kernels" / key_}) {
    EXPECT_EQ(fs::status(path).permissions() & (fs::perms::group_all | fs::perms::others_all), fs::perms::none) << path;
  }
  EXPECT_EQ(DiskCache(root_, "kernels").find(key_), "code");
}

TEST_F(Cache, IsNotUsedWhereOthersCanWrite) {
  DiskCache(root_, "kernels").keep(key_, "code");
  for (const fs::path& path : {root_, root_ / "kernels", root_ / "kernels" / key_}) {
    for (const fs::perms write : {fs::perms::group_write, fs::perms::others_write}) {
      fs::permissions(path, write, fs::perm_options::add);
      const DiskCache cache(root_, "kernels");
      EXPECT_EQ(cache.find(key_), std::nullopt) << path;
      if (fs::is_directory(path)) cache.keep(digest("other"), "code");
      fs::permissions(path, write, fs::perm_options::remove);
    }
  }
  EXPECT_FALSE(fs::exists(root_ / "kernels" / digest("other")));
}

TEST_F(Cache, StaysWithinItsLimitAndKeepsWhatIsUsed) {
  constexpr std::uintmax_t kLimit = 100'000;
  ::setenv("TIERCEL_CACHE_BYTES", std::to_string(kLimit).c_str(), 1);
  const DiskCache kernels(root_, "kernels");
  const DiskCache tactics(root_, "tactics");
  kernels.keep(key_, "code");
  const fs::path foreign = root_ / "kernels" / digest("not an entry");
  std::ofstream(foreign) << "the user's own";
  const auto long_ago = fs::file_time_type::clock::now() - std::chrono::hours(1);
  for (const fs::path& path : {foreign, root_ / "kernels" / key_}) fs::last_write_time(path, long_ago);

  for (int i = 0; i < 40; ++i) {
    ASSERT_EQ(kernels.find(key_), "code");
    const std::string key = digest(std::to_string(i));
    (i % 2 == 0 ? kernels : tactics).keep(key, std::string(8000, 'x'));
    fs::last_write_time(root_ / (i % 2 == 0 ? "kernels" : "tactics") / key, long_ago + std::chrono::seconds(i + 1));
    std::uintmax_t total = 0;
    for (const auto& file : fs::recursive_directory_iterator(root_))
      total += file.is_directory() ? 0 : file.file_size();
    ASSERT_LE(total, kLimit);
  }
  EXPECT_FALSE(kernels.find(digest("0")));
  EXPECT_TRUE(tactics.find(digest("39")));
  EXPECT_TRUE(fs::exists(foreign));
}

}  // namespace
}  // namespace tiercel::test
