// unmodified SCENARIO PAGES, or with no arguments a list of the scenarios.
#include <linux/io_uring.h>
#include <sys/syscall.h>

#include <cstdio>

#include "tests/programs/unmodified/scenario.h"

int main(int argc, char** argv) {
  if (argc != 3) {
    for (const auto& [name, run] : scenarios) std::puts(name.c_str());
    return 0;
  }
  many_pages = std::strtoull(argv[2], nullptr, 10);
  CHECK(scenarios.contains(argv[1]));
  if (io_uring_params parameters{}; std::getenv("AFTER_IO_URING") != nullptr)
    close(static_cast<int>(syscall(SYS_io_uring_setup, 1, &parameters)));
  scenarios[argv[1]]();
  std::puts("passed");
}
