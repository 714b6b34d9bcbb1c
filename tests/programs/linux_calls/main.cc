// An ordinary Linux program. Each argument names a behaviour to check, or a way to end.
#include "tests/programs/linux_calls/support.h"

int main(int argc, char** argv) {
  using namespace linux_calls;
  Behaviours behaviours;
  for (const auto list : {memory_behaviours, thread_behaviours, locking_behaviours, limit_behaviours,
                          output_behaviours, ending_behaviours})
    behaviours.merge(list());
  CHECK(argc > 1);
  for (int index = 1; index < argc; ++index) {
    CHECK(behaviours.contains(argv[index]));
    behaviours.at(argv[index])();
  }
}
