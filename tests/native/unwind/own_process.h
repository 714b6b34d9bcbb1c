// The test's own process, as the unwinder sees a program.
#pragma once

#include <ucontext.h>

#include <map>
#include <string>
#include <vector>

#include "unikernel/unwind/backtrace.h"

namespace farseal::unwind {

using Lines = std::vector<std::string>;

class OwnProcess final : public Program {
 public:
  OwnProcess();

  Lines trace(const Registers& registers);

  std::optional<Code> code_at(u64 address) override;
  std::optional<u64> read_word(u64 address) override;
  void print(const Text& line) override { lines_.emplace_back(line.view()); }

  std::map<std::string, std::vector<u8>> files;  // copies by path, read on first use, for a test to damage
  std::map<u64, u64> changed_words;
  std::vector<u64> addresses_read;
  std::string false_name;  // given for every file, unless empty

 private:
  struct Mapping {
    u64 start, end, offset;
    std::string path;
  };

  std::vector<Mapping> mappings_;
  Lines lines_;
};

Registers registers_of(const ucontext_t& context);

// Each line's function, or "?".
Lines functions_in(const Lines& lines);

}  // namespace farseal::unwind
