// The applications' flags, and how their failures are reported.
#pragma once

#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/bytes.h"

namespace farseal::apps {

struct DataSet {
  u64 bytes = 64 * mib;  // at least this much, rounded up to whole items
  bool bytes_given = false;
  u64 seed = 1;
};

struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Every flag takes one value.
struct Flag {
  std::string name;
  std::string value_name;
  std::function<void(const std::string& value)> set;  // may throw a UsageError
};

// These keep a reference to their last argument.
Flag number_flag(const std::string& name, u64 least, u64 most, u64& number);
Flag text_flag(const std::string& name, const std::string& value_name, std::string& text);

// Reads --size, --seed and the program's own flags, then does the work. Returns the exit status: 2 after
// a UsageError, 1 after any other exception.
int run_command(const char* name, int argc, char** argv, std::vector<Flag> flags,
                const std::function<void(const DataSet&)>& work);

}  // namespace farseal::apps
