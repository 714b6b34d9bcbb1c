#pragma once

#include <climits>

#include "unikernel/files/paths.h"
#include "unikernel/memory/program_memory.h"

namespace farseal::kernel {

// A path that the program has passed. Reading one may wait for a page, so a call reads all before it walks.
class Path : public Walk {
 public:
  Path(int start, u64 address) : start_(start), error_(append_string(text_, address, PATH_MAX - 1)) {}
  explicit Path(u64 address) : Path(AT_FDCWD, address) {}

  int start() const { return start_; }
  i64 error() const { return error_; }
  std::string_view text() const { return text_.text(); }
  i64 find(Links links = Links::follow) { return error_ != 0 ? error_ : Walk::find(start_, text(), links); }
  i64 find_place(Links links = Links::not_last) {
    return error_ != 0 ? error_ : Walk::find_place(start_, text(), links);
  }
  // For a call that makes a name. It gives -EEXIST if there is one.
  i64 find_free_place() {
    const i64 error = find_place();
    return found && (error == 0 || wants_folder) ? -EEXIST : error;
  }

 private:
  Buffer text_;
  int start_;
  i64 error_;
};

i64 open_path(Path path, int flags, u64 mode);

}  // namespace farseal::kernel
