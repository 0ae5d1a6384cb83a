#include "server/cgroups.h"

#include <cmath>
#include <fstream>
#include <map>
#include <string>

#include <gtest/gtest.h>
#include <unistd.h>

namespace tensord {
namespace {

namespace fs = std::filesystem;

CgroupLimits LimitsWith(const char* groups, const std::map<std::string, std::string>& files) {
  const fs::path root = fs::path(testing::TempDir()) / ("cgroups-" + std::to_string(getpid()));
  const auto write = [](const fs::path& path, const std::string& text) {
    fs::create_directories(path.parent_path());
    std::ofstream(path) << text << '\n';
  };
  write(root / "proc/self/cgroup", groups);
  for (const auto& [name, text] : files) write(root / "sys/fs/cgroup" / name, text);
  const CgroupLimits limits = ReadCgroupLimits(root);
  fs::remove_all(root);
  return limits;
}

TEST(Cgroups, AContainerOfVersion2) {
  const auto limits = LimitsWith("0::/", {{"memory.max", "1024"}, {"cpu.max", "150000 100000"}});
  EXPECT_EQ(limits.bytes, 1024);
  EXPECT_EQ(limits.cores, 1.5);
}

TEST(Cgroups, AContainerOfVersion1SeesItsOwnGroupAtTheTop) {
  const auto limits = LimitsWith("4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc",
                                 {{"memory/memory.limit_in_bytes", "2048"},
                                  {"cpu,cpuacct/cpu.cfs_quota_us", "50000"},
                                  {"cpu,cpuacct/cpu.cfs_period_us", "100000"}});
  EXPECT_EQ(limits.bytes, 2048);
  EXPECT_EQ(limits.cores, 0.5);
}

TEST(Cgroups, TheLowestOnTheWayToAServiceCounts) {
  const auto limits = LimitsWith("0::/a.slice/b.service", {{"a.slice/memory.max", "100"},
                                                           {"a.slice/cpu.max", "8 1"},
                                                           {"a.slice/b.service/memory.max", "200"},
                                                           {"a.slice/b.service/cpu.max", "3 1"},
                                                           {"c.slice/memory.max", "1"}});
  EXPECT_EQ(limits.bytes, 100);
  EXPECT_EQ(limits.cores, 3);
}

TEST(Cgroups, NoLimits) {
  const auto limits = LimitsWith("1:cpu:/\n0::/", {{"memory.max", "max"},
                                                   {"cpu.max", "max 100000"},
                                                   {"cpu/cpu.cfs_quota_us", "-1"},
                                                   {"cpu/cpu.cfs_period_us", "100000"}});
  EXPECT_TRUE(std::isinf(limits.bytes));
  EXPECT_TRUE(std::isinf(limits.cores));
}

}  // namespace
}  // namespace tensord
