#include "cpu/runtime/host.h"

#include <algorithm>
#include <bit>
#include <cctype>
#include <charconv>
#include <fstream>
#include <sstream>

#include "cliffless/error.h"

namespace cliffless::host {
namespace {

// Beyond any machine: a larger count is a typing error.
constexpr int kMaxThreads = 4096;

std::string first_line(const std::string& path) {
  std::ifstream file(path);
  std::string line;
  std::getline(file, line);
  return line;
}

// Zero if `text` does not start with a number.
Index leading_number(std::string_view text) {
  Index value = 0;
  std::from_chars(text.data(), text.data() + text.size(), value);
  return value;
}

// Reads a size such as "512K".
Index parse_bytes(std::string_view text) {
  return leading_number(text) << (text.ends_with('K') ? 10 : text.ends_with('M') ? 20 : 0);
}

// Counts the processors in a mask such as "00000000,0000000f".
int count_processors(std::string_view mask) {
  int count = 0;
  for (const char& digit : mask) {
    unsigned bits = 0;
    std::from_chars(&digit, &digit + 1, bits, 16);
    count += std::popcount(bits);
  }
  return std::max(count, 1);
}

bool lists_cpu(const std::string& names) {
  return ("," + names + ",").find(",cpu,") != std::string::npos;
}

enum class CgroupVersion { k1, k2 };

// This process's cgroup, as a path from the top of the hierarchy.
std::string own_cgroup(const std::string& root, CgroupVersion version) {
  std::ifstream file(root + "/proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(file, id, ':') &&
                                          std::getline(file, controllers, ':') &&
                                          std::getline(file, path);) {
    if (version == CgroupVersion::k2 ? id == "0" : lists_cpu(controllers)) return path;
  }
  return "/";
}

std::optional<int> quota_of(const std::string& directory, CgroupVersion version) {
  Index quota = 0;  // Stays at or below zero where there is none: "max" or "-1".
  Index period = 0;
  if (version == CgroupVersion::k2) {
    std::istringstream(first_line(directory + "/cpu.max")) >> quota >> period;
  } else {
    quota = leading_number(first_line(directory + "/cpu.cfs_quota_us"));
    period = leading_number(first_line(directory + "/cpu.cfs_period_us"));
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::min<Index>((quota - 1) / period + 1, kMaxThreads));
}

}  // namespace

void read_caches(const std::string& root, Machine& machine) {
  // Always processor 0: results depend on the caches, and must not depend on where we run.
  const std::string processor = root + "/sys/devices/system/cpu/cpu0/";
  const int siblings = count_processors(first_line(processor + "topology/thread_siblings"));
  for (int index = 0;; ++index) {
    const std::string cache = processor + "cache/index" + std::to_string(index) + "/";
    const Index level = leading_number(first_line(cache + "level"));
    if (level == 0) return;
    const Index bytes = parse_bytes(first_line(cache + "size"));
    if (bytes <= 0 || first_line(cache + "type") == "Instruction") continue;
    const int cores =
        std::max(count_processors(first_line(cache + "shared_cpu_map")) / siblings, 1);
    if (level == 1) machine.l1_bytes = bytes;
    // A hypervisor may show one L2 shared by all cores; no real share is smaller than 4 × L1.
    if (level == 2)
      machine.l2_bytes = std::max(bytes / cores, std::min(bytes, 4 * machine.l1_bytes));
    if (level == 3) machine.l3_bytes = bytes;
  }
}

std::optional<int> cpu_quota(const std::string& root) {
  std::optional<int> tightest;
  std::ifstream mounts(root + "/proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    // id parent device subtree mount-point options... - type source controllers
    const std::size_t separator = line.find(" - ");
    if (separator == std::string::npos) continue;
    std::string ignored, subtree, mount_point, type, controllers;
    std::istringstream(line) >> ignored >> ignored >> ignored >> subtree >> mount_point;
    std::istringstream(line.substr(separator + 3)) >> type >> ignored >> controllers;
    if (type != "cgroup2" && !(type == "cgroup" && lists_cpu(controllers))) continue;
    const CgroupVersion version = type == "cgroup2" ? CgroupVersion::k2 : CgroupVersion::k1;

    // A container may have only its own subtree mounted.
    std::string path = own_cgroup(root, version);
    if (subtree != "/") path = path.starts_with(subtree) ? path.substr(subtree.size()) : "";
    while (true) {
      const std::optional<int> quota = quota_of(root + mount_point + path, version);
      if (quota && (!tightest || *quota < *tightest)) tightest = quota;
      const std::size_t slash = path.rfind('/');
      if (slash == std::string::npos) break;
      path.resize(slash);
    }
  }
  return tightest;
}

Isa parse_max_isa(std::string_view text) {
  std::string name(text);
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  bool allowed = false;
  for (const Isa isa : {Isa::kAvx512, Isa::kAvx2, Isa::kNeon, Isa::kBaseline}) {
    allowed = allowed || to_string(isa) == name;
    if (allowed && is_supported(isa)) return isa;
  }
  throw Error("CLIFFLESS_MAX_ISA is \"" + std::string(text) +
              "\"; expected avx512, avx2, neon or baseline");
}

int parse_num_threads(std::string_view text) {
  int threads = 0;
  const char* const end = text.data() + text.size();
  if (std::from_chars(text.data(), end, threads).ptr != end || threads < 1 ||
      threads > kMaxThreads) {
    throw Error("CLIFFLESS_NUM_THREADS is \"" + std::string(text) +
                "\"; expected a whole number from 1 to " + std::to_string(kMaxThreads));
  }
  return threads;
}

}  // namespace cliffless::host
