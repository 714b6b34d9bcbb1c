#include "tests/native/unwind/own_process.h"

#include <sys/uio.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>

namespace farseal::unwind {

OwnProcess::OwnProcess() {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find('/') == std::string::npos) continue;
    Mapping mapping{0, 0, 0, line.substr(line.find('/'))};
    char dash = 0;
    std::string permissions;
    std::istringstream(line) >> std::hex >> mapping.start >> dash >> mapping.end >> permissions >>
        mapping.offset;
    mappings_.push_back(mapping);
  }
}

Lines OwnProcess::trace(const Registers& registers) {
  lines_.clear();
  addresses_read.clear();
  print_backtrace(*this, registers);
  return lines_;
}

std::optional<Code> OwnProcess::code_at(u64 address) {
  for (const Mapping& mapping : mappings_) {
    if (address < mapping.start || address >= mapping.end) continue;
    const auto [file, is_new] = files.try_emplace(mapping.path);
    if (is_new) {
      file->second.resize(std::filesystem::file_size(mapping.path));
      std::ifstream(mapping.path, std::ios::binary)
          .read(reinterpret_cast<char*>(file->second.data()), std::ssize(file->second));
    }
    const std::string& name = false_name.empty() ? mapping.path : false_name;
    return Code{file->second, address - mapping.start + mapping.offset, name};
  }
  return std::nullopt;
}

std::optional<u64> OwnProcess::read_word(u64 address) {
  addresses_read.push_back(address);
  if (changed_words.contains(address)) return changed_words[address];
  u64 word = 0;
  const iovec to{&word, sizeof(word)}, from{reinterpret_cast<void*>(address), sizeof(word)};
  if (process_vm_readv(getpid(), &to, 1, &from, 1, 0) != sizeof(word)) return std::nullopt;
  return word;
}

Registers registers_of(const ucontext_t& context) {
  Registers registers{};
  size_t number = 0;
  for (const int index : {REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_R8,
                          REG_R9, REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP}) {
    registers.values[number++] = context.uc_mcontext.gregs[index];
  }
  return registers;
}

Lines functions_in(const Lines& lines) {
  Lines functions;
  for (const std::string& line : lines) {
    std::string number, address, symbol;
    std::istringstream(line) >> number >> address >> symbol;
    if (!number.starts_with('#')) continue;
    functions.push_back(symbol.empty() || symbol.starts_with('(') ? "?" : symbol.substr(0, symbol.find('+')));
  }
  return functions;
}

}  // namespace farseal::unwind
