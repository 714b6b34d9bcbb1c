// ns per miss on the Linux host, for uniform reads.
#include "bench/bare_faults.h"
#include "bench/far_memory.h"
#include "bench/subprocess_case.h"

int main() {
  using namespace farseal::bench;
  const auto misses = [](const auto& memory) {
    return sample_reads(memory, Order::uniform, Per::miss, 4000);
  };
  const auto far = [=](const char* crypto) {
    return [=] { return misses(std::make_shared<FarMemory>(crypto, "auto")); };
  };
  const auto bare = [=] { return misses(std::make_shared<BareFaults>(region_pages, local_pages)); };
  // A process each, so that the floor has no running thread to interrupt and no handler but its own.
  return report_failure([=] {
    print_json(measure({in_subprocess("sealed", "ns", far("vaes")), in_subprocess("plain", "ns", far("none")),
                        in_subprocess("floor", "ns", bare)},
                       101));
  });
}
