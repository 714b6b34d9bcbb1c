// What every application's main() does: read the flags, open the pager, load the data, serve.
#pragma once

#include <memory>

#include "apps/service.h"
#include "farseal.h"

namespace farseal::apps {

struct DataSet {
  u64 bytes = 64 * mib;  // at least this much, rounded up to whole items
  u64 seed = 1;
};

// Fills far memory, or throws an exception that says why it could not.
using Loader = std::unique_ptr<Service> (*)(farseal_pager* pager, const DataSet& data);

// Returns the exit status: 2 for a bad command line, 1 for any other failure.
int run_program(const char* name, int argc, char** argv, Loader load);

}  // namespace farseal::apps
