// regions SCENARIO WAY [nobody], or with no arguments a list of the scenarios. Each uses far regions as it
// would ordinary memory. WAY is `alone` for a program that starts with one thread, `threads`, `signal` or
// `signal-unchecked`.
#include <thread>

#include "tests/programs/regions/region.h"

int main(int argc, char** argv) {
  if (argc < 3) {
    for (const auto& [name, run] : scenarios) std::puts(name.c_str());
    return 0;
  }
  way = argv[2];
  if (argc > 3 && getuid() == 0) CHECK(setuid(65534) == 0);
  if (way == "threads") {
    std::thread([] {
      sigset_t all;
      sigfillset(&all);
      sigdelset(&all, SIGSYS);
      pthread_sigmask(SIG_BLOCK, &all, nullptr);
      while (true) pause();
    }).detach();
  }
  CHECK(scenarios.contains(argv[1]));
  scenarios[argv[1]]();
  std::puts("passed");
}
