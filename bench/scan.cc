// ns per page on the Linux host, sealed, with prefetch and without: what it gains in order and costs at
// random.
#include "bench/far_memory.h"
#include "bench/subprocess_case.h"

namespace farseal::bench {
namespace {

Case reading(const char* name, Order order, const char* prefetch) {
  return in_subprocess(name, "ns", [=] {
    return sample_reads(std::make_shared<FarMemory>("auto", prefetch), order, Per::read, 4096);
  });
}

void run() {
  print_json(measure(
      {reading("prefetch", Order::sequential, "auto"), reading("none", Order::sequential, "none"),
       reading("triad.prefetch", Order::triad, "auto"), reading("triad.none", Order::triad, "none"),
       reading("random.prefetch", Order::uniform, "auto"), reading("random.none", Order::uniform, "none")},
      101));
}

}  // namespace
}  // namespace farseal::bench

int main() { return farseal::bench::report_failure(farseal::bench::run); }
