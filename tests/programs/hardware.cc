// Prints how the unikernel has set the machine up.
#include <cpuid.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <barrier>
#include <cstdint>
#include <string_view>
#include <thread>
#include <vector>

#include "tests/programs/check.h"
#include "unikernel/calls.h"

namespace {

using namespace farseal::kernel;

uint64_t fact(MachineFact which, uint64_t argument = 0) {
  const long value = syscall(call_machine_fact, which, argument);
  CHECK(value >= 0);
  return value;
}

void describe_core(unsigned core) {
  std::array<uint32_t, 4> leaf{};
  __get_cpuid(1, leaf.data(), &leaf[1], &leaf[2], &leaf[3]);
  const bool offered = (leaf[2] & 1 << 21) != 0;
  const bool used = (fact(fact_apic_base) & 1 << 10) != 0;
  std::printf("core=%u offers_x2apic=%d uses_x2apic=%d id=%lu\n", core, int{offered}, int{used},
              fact(fact_apic_id));
}

// A thread on each core. They sleep in turn, so that each needs its own timer and wakes the others.
void cores() {
  const unsigned count = std::thread::hardware_concurrency();
  std::barrier turn_ended(count);
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (unsigned core = 0; core < count; ++core) {
    threads.emplace_back([&, core] {
      cpu_set_t only{};
      CPU_SET(core, &only);
      CHECK(sched_setaffinity(0, sizeof(only), &only) == 0);
      for (unsigned turn = 0; turn < count; ++turn) {
        if (turn == core) {
          usleep(20'000);
          CHECK(sched_getcpu() == static_cast<int>(core));
          describe_core(core);
        }
        turn_ended.arrive_and_wait();
      }
    });
  }
}

uint32_t read_pci(uint32_t bus, uint32_t slot, uint32_t offset) {
  return fact(fact_pci_word, bus << 16 | slot << 11 | offset);
}

void bridges() {
  for (uint32_t bus = 0; bus < 8; ++bus) {
    for (uint32_t slot = 0; slot < 32; ++slot) {
      if ((read_pci(bus, slot, 0xc) >> 16 & 0x7f) != 1) continue;
      std::printf("bridge=%u slot=%u is_bus_master=%u\n", bus, slot, read_pci(bus, slot, 4) >> 2 & 1);
    }
  }
}

// Writes 64 MiB and reads it back, and says which frames the pages came back to.
void frames() {
  struct alignas(4096) Page {
    volatile uint64_t number;
  };
  static std::array<Page, 16384> pages;
  for (size_t index = 0; index < pages.size(); ++index) pages[index].number = index + 1;
  uint64_t highest = 0;
  for (size_t index = 0; index < pages.size(); ++index) {
    CHECK(pages[index].number == index + 1);
    highest = std::max(highest, fact(fact_frame, reinterpret_cast<uint64_t>(&pages[index])));
  }
  std::printf("highest_frame=%#lx\n", highest);
}

}  // namespace

int main(int count, char** arguments) {
  CHECK(count == 2);
  const std::string_view part = arguments[1];
  CHECK(part == "cores" || part == "bridges" || part == "frames");
  if (part == "cores") cores();
  if (part == "bridges") bridges();
  if (part == "frames") frames();
}
