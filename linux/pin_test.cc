#include "linux/pin_test.h"

#include <sys/resource.h>
#include <sys/syscall.h>

#include <cstdlib>

#include "base/posix/error.h"
#include "base/posix/raw_syscall.h"

namespace farseal::linux_host {
namespace {

using posix::raw_syscall;

struct Policy {
  static constexpr u64 node_bits = 1024;

  explicit Policy(PageNumber page) {
    raw_syscall(SYS_get_mempolicy, &mode, nodes.data(), node_bits, page * page_bytes, MPOL_F_ADDR);
  }
  bool operator==(const Policy&) const = default;

  int mode = MPOL_DEFAULT;
  std::array<u64, node_bits / 64> nodes{};
};

}  // namespace

PinTest::PinTest() {
  const char* given = std::getenv("FARSEAL_PIN_TEST");
  const std::string_view text = given != nullptr ? given : "";
  if (text == "always") {
    setting_ = Setting::always;
  } else if (text == "never") {
    setting_ = Setting::never;
  } else if (text != "auto" && !text.empty()) {
    posix::fail("FARSEAL_PIN_TEST must be auto, always or never, not '", text, "'");
  }
}

const char* PinTest::other_reason_for_staying() {
  return is_allowed() ? ", or vm.max_map_count has been reached"
                      : ", or they are read-only, which needs mbind() to be allowed";
}

bool PinTest::is_allowed() {
  return raw_syscall(SYS_get_mempolicy, nullptr, nullptr, 0, nullptr, 0) == 0 &&
         raw_syscall(SYS_mbind, nullptr, 0, MPOL_DEFAULT, nullptr, 0, 0) == 0;
}

bool PinTest::finds_a_pin_in_scratch(PageRange range) {
  return raw_syscall(SYS_mbind, range.start(), range.bytes(), policy, nullptr, 0, flags) != 0;
}

// The program may have given each part of the range a policy of its own.
bool PinTest::finds_a_pin(PageRange range) {
  bool is_found = false;
  for (PageRange part; !range.empty() && !is_found; range.first = part.end) {
    const Policy programs(range.first);
    for (part = PageRange::one(range.first); part.end < range.end && Policy(part.end) == programs;)
      ++part.end;
    is_found = finds_a_pin_in_scratch(part);
    raw_syscall(SYS_mbind, part.start(), part.bytes(), programs.mode, programs.nodes.data(),
                Policy::node_bits + 1, 0);
  }
  return is_found;
}

u64 PinTest::faults_of_this_thread() {
  rusage usage{};
  raw_syscall(SYS_getrusage, RUSAGE_THREAD, &usage);
  return usage.ru_minflt + usage.ru_majflt;
}

bool HolderWait::goes_on() const {
  raw_syscall(SYS_poll, nullptr, 0, 1);
  return deadline_.left_ms() != 0;
}

}  // namespace farseal::linux_host
