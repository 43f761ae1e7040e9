#include "cliffless/machine.h"

#include <gtest/gtest.h>
#include <sched.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "cpu/runtime/host.h"
#include "support/errors.h"

namespace cliffless::testing {
namespace {

// A made-up /proc and /sys.
class FakeHost : public ::testing::Test {
 protected:
  FakeHost() : root(::testing::TempDir() + "cliffless-host-XXXXXX") {
    EXPECT_NE(mkdtemp(root.data()), nullptr);
  }
  ~FakeHost() override { std::filesystem::remove_all(root); }

  void write(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(root + path).parent_path());
    std::ofstream(root + path) << text << '\n';
  }

  void add_cache(int level, const std::string& type, const std::string& size,
                 const std::string& sharers) {
    const std::string cache = "/sys/devices/system/cpu/cpu0/cache/index" + std::to_string(caches++);
    write(cache + "/level", std::to_string(level));
    write(cache + "/type", type);
    write(cache + "/size", size);
    write(cache + "/shared_cpu_map", sharers);
  }

  Machine read_caches() const {
    Machine machine;
    host::read_caches(root, machine);
    return machine;
  }

  std::string root;
  int caches = 0;
};

TEST_F(FakeHost, WithoutFilesKeepsTheDefaults) {
  EXPECT_EQ(read_caches().l1_bytes, Machine().l1_bytes);
  EXPECT_EQ(read_caches().l2_bytes, Machine().l2_bytes);
  EXPECT_EQ(host::cpu_quota(root), std::nullopt);
}

TEST_F(FakeHost, CachesOfACoreWithTwoThreads) {
  write("/sys/devices/system/cpu/cpu0/topology/thread_siblings", "00000001,00000001");
  add_cache(1, "Data", "48K", "00000001,00000001");
  add_cache(1, "Instruction", "32K", "00000001,00000001");
  add_cache(2, "Unified", "2048K", "00000001,00000001");
  add_cache(3, "Unified", "105M", "ffffffff,ffffffff");
  EXPECT_EQ(read_caches().l1_bytes, 48 << 10);
  EXPECT_EQ(read_caches().l2_bytes, 2 << 20);
  EXPECT_EQ(read_caches().l3_bytes, 105 << 20);
}

TEST_F(FakeHost, AnL2ThatFourCoresShareIsDivided) {
  add_cache(1, "Data", "32K", "1");
  add_cache(2, "Unified", "4096K", "f");
  EXPECT_EQ(read_caches().l2_bytes, 1 << 20);
}

TEST_F(FakeHost, CgroupV2TakesTheTightestAncestorAndRoundsUp) {
  write("/proc/self/mountinfo",
        "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
        "30 20 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate");
  write("/proc/self/cgroup", "0::/pods/one/job");
  write("/sys/fs/cgroup/pods/one/job/cpu.max", "max 100000");
  EXPECT_EQ(host::cpu_quota(root), std::nullopt);
  write("/sys/fs/cgroup/pods/one/cpu.max", "800000 100000");
  write("/sys/fs/cgroup/pods/cpu.max", "250000 100000");
  EXPECT_EQ(host::cpu_quota(root), 3);
}

TEST_F(FakeHost, CgroupV2InAContainerWithItsOwnNamespace) {
  write("/proc/self/mountinfo", "30 20 0:26 / /sys/fs/cgroup ro - cgroup2 cgroup rw");
  write("/proc/self/cgroup", "0::/");
  write("/sys/fs/cgroup/cpu.max", "5000 100000");
  EXPECT_EQ(host::cpu_quota(root), 1);
}

TEST_F(FakeHost, CgroupV1InAContainerWithOnlyItsSubtreeMounted) {
  write("/proc/self/mountinfo",
        "31 20 0:27 /docker/a /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
        "32 20 0:28 /docker/a /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct");
  write("/proc/self/cgroup", "3:cpuset:/other\n2:cpu,cpuacct:/docker/a/job");
  write("/sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_period_us", "50000");
  write("/sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us", "-1");
  EXPECT_EQ(host::cpu_quota(root), std::nullopt);
  write("/sys/fs/cgroup/cpu,cpuacct/job/cpu.cfs_quota_us", "200000");
  EXPECT_EQ(host::cpu_quota(root), 4);
}

TEST(Machine, MaxIsaGivesTheWidestSupportedSetWithinIt) {
  for (const Isa limit : {Isa::kBaseline, Isa::kNeon, Isa::kAvx2, Isa::kAvx512}) {
    const Isa isa = host::parse_max_isa(to_string(limit));
    EXPECT_TRUE(is_supported(isa));
    EXPECT_LE(isa, limit);
    EXPECT_EQ(isa == limit, is_supported(limit));
  }
  EXPECT_EQ(host::parse_max_isa("AVX2"), host::parse_max_isa("avx2"));
}

TEST(Machine, BadSettingsAreNamed) {
  EXPECT_TRUE(
      throws_naming({"CLIFFLESS_MAX_ISA", "sse9", "avx2"}, [] { host::parse_max_isa("sse9"); }));
  for (const std::string text : {"0", "-2", "two", "2.5", "3 ", "99999999999999999999"}) {
    EXPECT_TRUE(
        throws_naming({"CLIFFLESS_NUM_THREADS", text}, [&] { host::parse_num_threads(text); }));
  }
}

TEST(Machine, TheCurrentOneIsPlausible) {
  const Machine& machine = Machine::current();
  EXPECT_TRUE(is_supported(machine.isa));
  EXPECT_GE(machine.l1_bytes, 8 << 10);
  EXPECT_GE(machine.l2_bytes, machine.l1_bytes);
  EXPECT_GT(machine.l3_bytes, 0);
  EXPECT_GE(machine.threads, 1);
}

// The machine is read once, so these look at it from a new process.
[[noreturn]] void print_machine_on_one_core(const char* max_isa, const char* threads) {
  cpu_set_t core;
  CPU_ZERO(&core);
  CPU_SET(sched_getcpu(), &core);
  sched_setaffinity(0, sizeof(core), &core);
  setenv("CLIFFLESS_MAX_ISA", max_isa, 1);
  setenv("CLIFFLESS_NUM_THREADS", threads, 1);
  try {
    std::cerr << to_string(Machine::current().isa) << " on " << Machine::current().threads << ".";
  } catch (const Error& error) {
    std::cerr << error.what();
  }
  std::exit(0);
}

TEST(Machine, FollowsAffinityAndTheEnvironment) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const ::testing::ExitedWithCode exits(0);
  EXPECT_EXIT(print_machine_on_one_core("", ""), exits, " on 1\\.");
  EXPECT_EXIT(print_machine_on_one_core("baseline", "5"), exits, "baseline on 5\\.");
  EXPECT_EXIT(print_machine_on_one_core("", "many"), exits, "CLIFFLESS_NUM_THREADS.*many");
}

}  // namespace
}  // namespace cliffless::testing
