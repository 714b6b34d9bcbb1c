// The paging options as Linux programs give and keep them. Each function throws if an option is bad.
#pragma once

#include <list>
#include <string>

#include "farseal.h"
#include "launch/options.h"

namespace farseal::launch {

// `words` are NAME=VALUE, and end with null. The result borrows their text.
Options options_from(const char* const* words, Options options);
// The result borrows the fields' text. Any `struct_size` from that of the first release up is valid.
Options options_from(const farseal_options& given);

// Options with their own copy of every text, for a pager that is opened later and perhaps in another folder.
// They leave out the files to write, since each of those serves one pager.
class KeptOptions {
 public:
  explicit KeptOptions(const Options& given);
  KeptOptions(const KeptOptions&) = delete;

  const Options& get() const { return options_; }
  void set_local_bytes(u64 bytes) { options_.put("local", bytes); }

 private:
  Options options_;
  std::list<std::string> texts_;
};

}  // namespace farseal::launch
