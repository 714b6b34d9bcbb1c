#include "linux/pin_test.h"

#include <sys/resource.h>
#include <sys/syscall.h>

#include <cstdlib>

#include "base/posix/error.h"
#include "base/posix/raw_syscall.h"

namespace farseal::linux_host {

using posix::raw_syscall;

PinTest::PinTest() {
  const char* given = std::getenv("FARSEAL_PIN_TEST");
  const std::string_view text = given != nullptr ? given : "";
  if (text == "always") {
    setting_ = Setting::always;
  } else if (text == "never") {
    setting_ = Setting::never;
  } else if (text != "auto" && !text.empty()) {
    posix::fail("FARSEAL_PIN_TEST must be auto, always or never, not '", given, "'");
  }
}

bool PinTest::is_allowed() {
  return !is_forbidden(raw_syscall(SYS_get_mempolicy, nullptr, nullptr, 0, nullptr, 0)) &&
         !is_forbidden(raw_syscall(SYS_mbind, nullptr, 0, MPOL_DEFAULT, nullptr, 0, 0));
}

bool PinTest::finds_a_pin(PageRange range) {
  constexpr u64 node_bits = 1024;
  std::array<u64, node_bits / 64> nodes{};
  int programs_policy = 0;
  i64 result =
      raw_syscall(SYS_get_mempolicy, &programs_policy, nodes.data(), node_bits, range.start(), MPOL_F_ADDR);
  if (result == 0) {
    result = raw_syscall(SYS_mbind, range.start(), range.bytes(), policy, nullptr, 0, flags);
    raw_syscall(SYS_mbind, range.start(), range.bytes(), programs_policy, nodes.data(), node_bits + 1, 0);
  }
  return result != 0;
}

u64 PinTest::faults_of_this_thread() {
  rusage usage{};
  raw_syscall(SYS_getrusage, RUSAGE_THREAD, &usage);
  return usage.ru_minflt + usage.ru_majflt;
}

}  // namespace farseal::linux_host
