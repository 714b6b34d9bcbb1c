// ns per page on the Linux host, sealed, with prefetch and without: what it gains in order and costs at
// random.
#include "bench/far_memory.h"
#include "bench/subprocess_case.h"

int main() {
  using namespace farseal::bench;
  const auto reading = [](const char* name, Order order, const char* prefetch) {
    return in_subprocess(name, "ns", [=] {
      return sample_reads(std::make_shared<FarMemory>("auto", prefetch), order, Per::read, 4096);
    });
  };
  return report_failure([=] {
    print_json(measure(
        {reading("prefetch", Order::sequential, "auto"), reading("none", Order::sequential, "none"),
         reading("random.prefetch", Order::uniform, "auto"), reading("random.none", Order::uniform, "none")},
        101));
  });
}
