// What every application's main() does: read the flags, open the pager, load the data, serve.
#pragma once

#include <memory>

#include "apps/command_line.h"
#include "apps/service.h"
#include "farseal.h"

namespace farseal::apps {

// Fills far memory, or throws an exception that says why it could not.
using Loader = std::function<std::unique_ptr<Service>(farseal_pager* pager, const DataSet& data)>;

// Returns the exit status: 2 for a bad command line, 1 for any other failure.
int run_program(const char* name, int argc, char** argv, const Loader& load, std::vector<Flag> flags = {});

}  // namespace farseal::apps
