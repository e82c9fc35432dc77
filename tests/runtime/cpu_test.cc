#include "runtime/cpu.h"

#include <gtest/gtest.h>
#include <unistd.h>
#include <xmmintrin.h>

#include <filesystem>
#include <fstream>
#include <string>

#include "runtime/os/cgroups.h"

namespace kiln::runtime {
namespace {

class Cgroups : public testing::Test {
 protected:
  ~Cgroups() override { std::filesystem::remove_all(root_); }

  void write(const std::string& name, const std::string& text) {
    std::filesystem::create_directories((root_ / name).parent_path());
    std::ofstream(root_ / name) << text;
  }
  int limit() { return os::cgroup_cpu_limit((root_ / "membership").c_str(), root_.c_str()); }

 private:
  std::filesystem::path root_ = testing::TempDir() + "kiln-cgroups-" + std::to_string(getpid());
};

TEST_F(Cgroups, NoQuotaIsNoLimit) {
  EXPECT_EQ(limit(), 0);
  write("membership", "0::/job\n");
  write("job/cpu.max", "max 100000\n");
  EXPECT_EQ(limit(), 0);
}

TEST_F(Cgroups, TheTightestAncestorCountsRoundedUp) {
  write("membership", "0::/pod/job\n");
  write("pod/job/cpu.max", "800000 100000\n");
  write("pod/cpu.max", "250000 100000\n");
  EXPECT_EQ(limit(), 3);
}

TEST_F(Cgroups, Version1InAContainerThatSeesItsGroupAsTheRoot) {
  write("membership", "5:memory:/docker/1\n4:cpu,cpuacct:/docker/1\n");
  write("cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
  write("cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(limit(), 1);
}

TEST(Cpu, TheLevelAgreesWithTheCompilersRuntime) {
  const CpuFeatures cpu = usable_features(kX86V2 | kX86V3 | kX86V4 | kAvx512Vnni);
  EXPECT_EQ(includes(cpu, kX86V3), __builtin_cpu_supports("x86-64-v3") != 0);
  EXPECT_EQ(includes(cpu, kX86V4), __builtin_cpu_supports("x86-64-v4") != 0);
  EXPECT_EQ(includes(cpu, kX86V4 | kAvx512Vnni), __builtin_cpu_supports("avx512vnni") != 0);
  Message missing;
  write_missing_features(missing, cpu);
  EXPECT_STREQ(missing.c_str(), "");
}

TEST(Cpu, TheCallersFloatModeComesBack) {
  const unsigned before = _mm_getcsr();
  {
    const FlushingFloatMode mode;
    EXPECT_EQ(_MM_GET_FLUSH_ZERO_MODE(), _MM_FLUSH_ZERO_ON);
  }
  EXPECT_EQ(_mm_getcsr(), before);
}

}  // namespace
}  // namespace kiln::runtime
