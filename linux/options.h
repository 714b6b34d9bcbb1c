#pragma once

#include <cstring>
#include <filesystem>
#include <list>

#include "base/posix/error.h"
#include "farseal.h"

namespace farseal::linux_host {

// A program built against an earlier header has a shorter struct.
inline farseal_options with_later_fields(const farseal_options& given) {
  if (given.struct_size != sizeof(farseal_options) &&
      given.struct_size != offsetof(farseal_options, memnodes) &&
      given.struct_size != offsetof(farseal_options, allocation) &&
      given.struct_size != offsetof(farseal_options, faults))
    posix::fail("the options did not start as FARSEAL_OPTIONS_INIT, or are those of a later release");
  farseal_options whole = FARSEAL_OPTIONS_INIT;
  std::memcpy(&whole, &given, given.struct_size);
  return whole;
}

// Options with their own copy of every text, for a pager that is opened later.
class KeptOptions {
 public:
  explicit KeptOptions(const farseal_options& given) : options_(given) {
    for (const char** text :
         {&options_.crypto, &options_.fetch, &options_.cipher, &options_.prefetch, &options_.memnodes,
          &options_.pool, &options_.allocation, &options_.freshness, &options_.faults}) {
      if (*text != nullptr) *text = texts_.emplace_back(*text).c_str();
    }
    for (const char** path : {&options_.credential, &options_.nic_keys}) {
      if (*path != nullptr && **path != 0)
        *path = texts_.emplace_back(std::filesystem::absolute(*path)).c_str();
    }
    options_.backing = options_.stats = nullptr;  // a file serves one pager
  }
  KeptOptions(const KeptOptions&) = delete;

  const farseal_options& get() const { return options_; }

 private:
  farseal_options options_;
  std::list<std::string> texts_;
};

}  // namespace farseal::linux_host
