// For a memory node that this machine swaps to. A failed call leaves its reason for farseal_cli_error().
#include "base/posix/error.h"
#include "base/posix/swap_path.h"
#include "farseal.h"

extern "C" FARSEAL_API bool farseal_swap_join_path() {
  return farseal::posix::or_error(false, [] {
    farseal::posix::limit_stacks_and_heap();
    farseal::posix::join_swap_path();
    return true;
  });
}
