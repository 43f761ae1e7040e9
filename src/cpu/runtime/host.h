#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "cliffless/machine.h"

// The readings behind Machine::current(). `root` prefixes each path under /proc and /sys, so that
// tests can describe another host.
namespace cliffless::host {

// Replaces those cache sizes of `machine` that sysfs gives.
void read_caches(const std::string& root, Machine& machine);

// The tightest CPU quota over this process's cgroups and their ancestors, rounded up to cores.
std::optional<int> cpu_quota(const std::string& root);

// The widest supported instruction set that this value of CLIFFLESS_MAX_ISA allows.
Isa parse_max_isa(std::string_view text);

// The count that this value of CLIFFLESS_NUM_THREADS asks for.
int parse_num_threads(std::string_view text);

}  // namespace cliffless::host
