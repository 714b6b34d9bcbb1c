// Unwinds this process's own stacks, through the real C library.
#include <dlfcn.h>
#include <elf.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <pthread.h>

#include <csetjmp>
#include <csignal>
#include <cstring>

#include "tests/native/unwind/own_process.h"

namespace farseal::unwind {
namespace {

using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;
using testing::MatchesRegex;

Lines lines;
sigjmp_buf escape;
void (*prepare)(OwnProcess&);
volatile int calls;  // counted after a call, so that it is no tail call

void record(const ucontext_t& context) {
  OwnProcess process;
  if (prepare != nullptr) prepare(process);
  lines = process.trace(registers_of(context));
}

std::string path_of_calls() {
  std::string path;
  for (const std::string& function : functions_in(lines)) path += function + " ";
  return path;
}

// Weak functions are neither inlined nor cloned under another name.
#define FRAME extern "C" [[gnu::weak]]

}  // namespace

extern "C" {
void after_early_return(void (*callee)());
void on_realigned_stack(void (*callee)());
void ending_in_call(void (*callee)());
void like_a_plt();
}

FRAME void innermost() {
  ucontext_t context{};
  getcontext(&context);
  record(context);
  calls = calls + 1;
}

FRAME void calling(void (*callee)()) {
  callee();
  calls = calls + 1;
}

FRAME int compare(const void* /*left*/, const void* /*right*/) {
  innermost();
  return 0;
}

FRAME void sorting() {
  std::array<int, 2> numbers{};
  qsort(numbers.data(), numbers.size(), sizeof(int), compare);
  calls = calls + 1;
}

FRAME void handler(int /*signal*/, siginfo_t* /*info*/, void* /*context*/) {
  innermost();
  siglongjmp(escape, 1);
}

FRAME void raising() {
  raise(SIGUSR1);
  calls = calls + 1;
}

FRAME void* thread_body(void* /*argument*/) {
  calling(innermost);
  return nullptr;
}

FRAME void recursing(int depth) {
  void (*volatile again)(int) = recursing;  // a direct call would become a loop
  depth == 0 ? innermost() : again(depth - 1);
  calls = calls + 1;
}

template <typename... Types>
[[gnu::noinline]] void with_long_name() {
  innermost();
  calls = calls + 1;
}

namespace {

void trace_from_fault(int /*signal*/, siginfo_t* /*info*/, void* context) {
  record(*static_cast<ucontext_t*>(context));
  siglongjmp(escape, 1);
}

void call_with_handler(void (*callee)(), int signal, void (*action)(int, siginfo_t*, void*), int flags = 0) {
  struct sigaction wanted {};
  struct sigaction before {};
  wanted.sa_sigaction = action;
  wanted.sa_flags = SA_SIGINFO | flags;
  sigaction(signal, &wanted, &before);
  if (sigsetjmp(escape, 1) == 0) calling(callee);
  sigaction(signal, &before, nullptr);
}

// Changes the copies of this program and of the C library.
void change_files(OwnProcess& process, void (*change)(Elf64_Ehdr&, std::span<Elf64_Phdr>)) {
  process.code_at(reinterpret_cast<u64>(innermost));
  process.code_at(reinterpret_cast<u64>(dlsym(RTLD_NEXT, "getcontext")));
  for (auto& [path, bytes] : process.files) {
    auto& header = *reinterpret_cast<Elf64_Ehdr*>(bytes.data());
    change(header, {reinterpret_cast<Elf64_Phdr*>(&bytes[header.e_phoff]), header.e_phnum});
  }
}

class Backtrace : public testing::Test {
  void TearDown() override { prepare = nullptr; }
};

TEST_F(Backtrace, GoesThroughQsortToTheEntryPoint) {
  sorting();
  EXPECT_THAT(path_of_calls(), MatchesRegex("innermost compare .*qsort.* sorting .* main .* _start "));
  EXPECT_THAT(lines.back(), HasSubstr(" _start+0x"));
}

TEST_F(Backtrace, GivesTheAddressAsLinked) {
  innermost();
  u64 address = 0, in_function = 0, in_file = 0;
  ASSERT_EQ(
      sscanf(lines[0].c_str(), "  #0 %lx innermost+%lx (/%*[^+]+%lx)", &address, &in_function, &in_file), 3);
  EXPECT_EQ(address - in_function, reinterpret_cast<u64>(innermost));
  Dl_info file{};
  ASSERT_NE(dladdr(reinterpret_cast<void*>(innermost), &file), 0);
  const bool is_moved = static_cast<Elf64_Ehdr*>(file.dli_fbase)->e_type == ET_DYN;
  EXPECT_EQ(address - in_file, is_moved ? reinterpret_cast<u64>(file.dli_fbase) : 0);
}

TEST_F(Backtrace, GoesThroughASignalFrameOnEitherStack) {
  std::vector<u8> memory(mib);
  const stack_t alternate{memory.data(), 0, memory.size()};
  stack_t before{};
  ASSERT_EQ(sigaltstack(&alternate, &before), 0);
  for (const int flags : {0, SA_ONSTACK}) {
    call_with_handler(raising, SIGUSR1, handler, flags);
    EXPECT_THAT(path_of_calls(), MatchesRegex("innermost handler .* raise raising calling .* _start "));
  }
  sigaltstack(&before, nullptr);
}

TEST_F(Backtrace, EndsCleanlyAtTheStartOfAThread) {
  pthread_t thread{};
  ASSERT_EQ(pthread_create(&thread, nullptr, thread_body, nullptr), 0);
  pthread_join(thread, nullptr);
  EXPECT_THAT(path_of_calls(), MatchesRegex("innermost calling thread_body ([^ ]+ ){2,3}"));
  EXPECT_EQ(functions_in(lines).size(), lines.size());
}

TEST_F(Backtrace, FindsWhoCalledThroughABadPointer) {
  static constexpr std::array<u8, 4> data{1, 2, 3, 4};
  for (const u64 target : {u64{0}, u64{0x1234}, reinterpret_cast<u64>(&data)}) {
    const auto callee = reinterpret_cast<void (*)()>(target);
    call_with_handler(callee, SIGSEGV, trace_from_fault);
    EXPECT_THAT(path_of_calls(), MatchesRegex("\\? calling .* _start "));
    call_with_handler(callee, SIGSEGV, handler);
    EXPECT_THAT(path_of_calls(), MatchesRegex("innermost handler [^ ]+ \\? calling .* _start "));
  }
}

TEST_F(Backtrace, FollowsUnusualRules) {
  after_early_return(innermost);
  EXPECT_THAT(path_of_calls(), MatchesRegex("innermost after_early_return [^ ]*TestBody.* _start "));
  on_realigned_stack(innermost);
  EXPECT_THAT(path_of_calls(), MatchesRegex("innermost on_realigned_stack [^ ]*TestBody.* _start "));
  ending_in_call(innermost);
  EXPECT_THAT(path_of_calls(), MatchesRegex("innermost ending_in_call [^ ]*TestBody.* _start "));
}

TEST_F(Backtrace, KnowsWhatAPltEntryHasPushed) {
  const std::array<u64, 2> stack{0x1001, 0x2001};
  Registers registers{};
  registers.values[Registers::rsp] = reinterpret_cast<u64>(stack.data());
  registers.values[Registers::rip] = reinterpret_cast<u64>(like_a_plt) + 6;
  EXPECT_EQ(OwnProcess().trace(registers).at(1), "  #1 0x1000");
  registers.values[Registers::rip] += 5;
  EXPECT_EQ(OwnProcess().trace(registers).at(1), "  #1 0x2000");
}

TEST_F(Backtrace, SaysThatMoreFramesFollow) {
  recursing(100);
  ASSERT_EQ(lines.size(), most_frames + 1);
  EXPECT_THAT(lines[most_frames - 1], HasSubstr(" recursing+"));
  EXPECT_EQ(lines.back(), "  (more frames follow)");
}

TEST_F(Backtrace, SaysWhyItEndsEarly) {
  Registers registers{};
  EXPECT_THAT(OwnProcess().trace(registers), ElementsAre("  #0 0x0", HasSubstr("no unwind information")));
  registers.values[Registers::rip] = reinterpret_cast<u64>(calling);
  EXPECT_THAT(OwnProcess().trace(registers),
              ElementsAre(HasSubstr(" calling+0x0 ("), HasSubstr("stack cannot be read")));
}

TEST_F(Backtrace, CutsLongNames) {
  prepare = [](OwnProcess& process) { process.false_name = std::string(500, 'd') + "/app"; };
  []<size_t... Sizes>(std::index_sequence<Sizes...>) { with_long_name<std::array<int, Sizes>...>(); }
  (std::make_index_sequence<60>());
  EXPECT_THAT(lines.at(1),
              MatchesRegex(R"(.*with_long_name.*\.\.\.\+0x[0-9a-f]+ \(\.\.\.d+/app\+0x[0-9a-f]+\))"));
}

TEST_F(Backtrace, NeedsNoIndex) {
  prepare = [](OwnProcess& process) {
    change_files(process, [](Elf64_Ehdr& /*header*/, std::span<Elf64_Phdr> segments) {
      for (Elf64_Phdr& segment : segments) {
        if (segment.p_type == PT_GNU_EH_FRAME) segment.p_type = PT_NULL;
      }
    });
  };
  sorting();
  EXPECT_THAT(path_of_calls(), MatchesRegex("innermost compare .*qsort.* sorting .* _start "));
}

TEST_F(Backtrace, NeedsNoSections) {
  sorting();
  const size_t frames = lines.size();
  prepare = [](OwnProcess& process) {
    change_files(process, [](Elf64_Ehdr& header, std::span<Elf64_Phdr> /*segments*/) { header.e_shnum = 0; });
  };
  sorting();
  EXPECT_EQ(functions_in(lines).size(), frames);
  EXPECT_THAT(path_of_calls(), EndsWith("? ? ? "));
}

}  // namespace
}  // namespace farseal::unwind
