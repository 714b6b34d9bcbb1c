// Whatever the files and the stack hold, a backtrace ends, and reads nothing outside them.
#include <gtest/gtest.h>

#include <random>

#include "tests/native/unwind/own_process.h"
#include "unikernel/unwind/expression.h"
#include "unikernel/unwind/frame_table.h"
#include "unikernel/unwind/rules.h"

namespace farseal::unwind {
namespace {

void expect_orderly(const Lines& lines) {
  ASSERT_FALSE(lines.empty());
  EXPECT_LE(lines.size(), most_frames + 1);
  EXPECT_TRUE(lines[0].starts_with("  #0 0x"));
}

// The bytes of a file that unwinding from `code` depends on.
std::vector<std::span<const u8>> parts_in_use(const Code& code) {
  const ElfFile file(code.file);
  const auto record = find_record(file, file.address_of(code.offset).value()).value();
  const auto with_header = [](const Cursor& instructions) {
    return std::span(instructions.rest().data() - 17, instructions.rest().size() + 17);
  };
  return {code.file.first(sizeof(Elf64_Ehdr)),
          code.file.first(kib),
          code.file.last(3 * kib),  // the section headers
          file.segment(PT_GNU_EH_FRAME).rest().first(12),
          file.segment(PT_GNU_EH_FRAME).rest(),
          with_header(record.common.instructions),
          with_header(record.instructions)};
}

TEST(DamagedBacktrace, SurvivesChangedFiles) {
  ucontext_t context{};
  getcontext(&context);
  const Registers registers = registers_of(context);
  OwnProcess process;
  const Lines whole = process.trace(registers);
  const auto parts = parts_in_use(process.code_at(registers.values[Registers::rip]).value());

  std::mt19937_64 random(1);
  int changed = 0;
  for (int round = 0; round < 2000; ++round) {
    std::map<u8*, u8> originals;
    for (u64 count = 1 + random() % 6; count > 0; --count) {
      const auto part = parts[random() % parts.size()];
      u8* byte = const_cast<u8*>(&part[random() % part.size()]);
      originals.try_emplace(byte, *byte);
      *byte = random() % 4 == 0 ? 0xff : random();
    }
    const Lines lines = process.trace(registers);
    expect_orderly(lines);
    changed += lines != whole ? 1 : 0;
    for (const auto& [byte, original] : originals) *byte = original;
  }
  EXPECT_GT(changed, 500);
  EXPECT_EQ(process.trace(registers), whole);
}

TEST(DamagedBacktrace, SurvivesFilesCutShort) {
  ucontext_t context{};
  getcontext(&context);
  OwnProcess process;
  process.trace(registers_of(context));
  for (auto& [path, bytes] : process.files) {
    while (!bytes.empty()) {
      bytes.resize(bytes.size() * 7 / 8);
      bytes.shrink_to_fit();
      expect_orderly(process.trace(registers_of(context)));
    }
  }
}

TEST(DamagedBacktrace, SurvivesAChangedStack) {
  ucontext_t context{};
  getcontext(&context);
  OwnProcess process;
  process.trace(registers_of(context));
  const std::vector<u64> addresses = process.addresses_read;
  std::mt19937_64 random(2);
  const auto any_address = [&] { return addresses[random() % addresses.size()]; };
  for (int round = 0; round < 500; ++round) {
    process.changed_words.clear();
    for (const u64 word : {random(), any_address(), process.read_word(any_address()).value()}) {
      process.changed_words[any_address()] = word;
    }
    expect_orderly(process.trace(registers_of(context)));
  }
}

TEST(DamagedBacktrace, SurvivesAnyInstructions) {
  OwnProcess process;
  std::mt19937_64 random(3);
  for (int round = 0; round < 50'000; ++round) {
    std::vector<u8> bytes(random() % 24);
    for (u8& byte : bytes) byte = random() % (random() % 4 == 0 ? 256 : 0x18);
    const FunctionRecord record{
        {random() % 3, random(), static_cast<u8>(random()), true, false, Cursor()}, 0, Cursor(bytes)};
    Registers registers{};
    if (step_out(record, random(), registers, process) != Step::to_caller) {
      ASSERT_EQ(registers.values, Registers{}.values);
    }
    evaluate(Cursor(bytes), random(), registers, process);
  }
}

}  // namespace
}  // namespace farseal::unwind
