// unmodified SCENARIO PAGES, or with no arguments a list of the scenarios.
#include <cstdio>

#include "tests/programs/unmodified/scenario.h"

int main(int argc, char** argv) {
  if (argc != 3) {
    for (const auto& [name, run] : scenarios) std::puts(name.c_str());
    return 0;
  }
  many_pages = std::strtoull(argv[2], nullptr, 10);
  CHECK(scenarios.contains(argv[1]));
  scenarios[argv[1]]();
  std::puts("passed");
}
