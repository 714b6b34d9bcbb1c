// A small file of lines of words that people type, read the same whatever editor saved it.
#pragma once

#include <string>
#include <vector>

#include "base/posix/error.h"

namespace farseal::posix {

// Returns the text of a file of up to 1 MiB as UTF-8, with no byte-order mark. `kind` is what messages call
// it.
std::string read_typed_text(const char* kind, const std::string& path);

class WordFile {
 public:
  struct Line {
    size_t number;
    std::vector<std::string> words;  // in lower case; never empty
  };

  // Leaves out blank lines, `#` comments and `format 1`. Throws for any other format, and beyond 1 MiB.
  // `kind` is what messages call the file.
  WordFile(const char* kind, const std::string& path);
  WordFile(const char* kind, const std::string& path, std::string contents);
  ~WordFile();  // wipes the words, which may be secrets
  WordFile(const WordFile&) = delete;
  WordFile& operator=(const WordFile&) = delete;

  const std::vector<Line>& lines() const { return lines_; }

  template <typename... Parts>
  [[noreturn]] void reject(const Parts&... cause) const {
    fail(name_, ": ", cause...);
  }
  template <typename... Parts>
  [[noreturn]] void reject(const Line& line, const Parts&... cause) const {
    fail(name_, ", line ", line.number, ": ", cause...);
  }

 private:
  std::string name_;
  std::vector<Line> lines_;
};

}  // namespace farseal::posix
