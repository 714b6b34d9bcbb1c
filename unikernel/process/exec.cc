#include "unikernel/process/exec.h"

#include <cpuid.h>

#include "unikernel/files/descriptors.h"
#include "unikernel/files/paths.h"
#include "unikernel/files/permissions.h"
#include "unikernel/machine/x86.h"
#include "unikernel/memory/address_space.h"
#include "unikernel/memory/locking.h"
#include "unikernel/memory/program_memory.h"
#include "unikernel/process/interval_timers.h"
#include "unikernel/process/limits.h"
#include "unikernel/process/loader.h"
#include "unikernel/process/scheduling.h"
#include "unikernel/process/signals.h"
#include "unikernel/process/threads.h"
#include "unikernel/shutdown.h"
#include "unikernel/support/late.h"
#include "unikernel/support/views.h"

namespace farseal::kernel {
namespace {

constexpr int most_nested_scripts = 4;
constexpr std::string_view terminator("\0", 1);

ProgramBreak heap;
constinit Late<Invocation> running;  // zeros are an empty one
std::array<std::array<u64, 2>, 17> auxiliary;
u64 first_stack;

i64 find_executable(std::string_view path, Ref<RegularFile>& file, Text& fault) {
  Walk walk;
  i64 error = walk.find(AT_FDCWD, path);
  if (error == 0 &&
      (!S_ISREG(walk.found->mode) || !may_access(*walk.found, X_OK) || walk.found->is_generated()))
    error = -EACCES;
  if (error != 0) {
    fault = Text(path, error == -EACCES ? " is not an executable file" : " is not in the image");
    return error;
  }
  file = static_cast<RegularFile*>(walk.found.get());
  file->remember_name(walk);
  return 0;
}

// Makes it an invocation of the script's interpreter.
void hand_to_interpreter(const Script& script, Invocation& invocation) {
  Buffer arguments;
  for (const std::string_view word : {script.interpreter, script.argument, invocation.path.text()}) {
    arguments.append(word);
    if (!word.empty()) arguments.append(terminator);
  }
  std::string_view rest = invocation.arguments.text();
  take_until(rest, '\0');
  arguments.append(rest);
  invocation.arguments = std::move(arguments);
  invocation.path = Buffer(script.interpreter);
}

// Follows scripts to the ELF program that will run them.
i64 find_program(Invocation& invocation, Ref<RegularFile>& file, Text& fault) {
  for (int scripts = 0; scripts <= most_nested_scripts; ++scripts) {
    if (invocation.path.failed() || invocation.arguments.failed() || invocation.variables.failed()) {
      fault = Text("the kernel's RAM is short");
      return -ENOMEM;
    }
    if (const i64 error = find_executable(invocation.path.text(), file, fault)) return error;
    std::array<char, script_start_bytes> start{};
    const std::optional<Script> script = parse_script({start.data(), file->pages.read(0, bytes_of(start))});
    if (!script) return 0;
    if (script->interpreter.empty()) {
      fault = Text(invocation.path.text(), " names no interpreter in its first ", start.size(), " bytes");
      return -ENOEXEC;
    }
    hand_to_interpreter(*script, invocation);
  }
  fault = Text("its scripts nest more than ", most_nested_scripts, " deep");
  return -ELOOP;
}

void forget_old_program(std::string_view path) {
  Thread& thread = current_thread();
  close_on_exec();
  delete_posix_timers();
  reset_credentials_for_exec();
  locking_of_new_mappings() = Locking::none;
  for (int signal = 1; signal <= last_signal; ++signal) {
    if (action_for(signal).handler > SignalAction::ignore) set_action(signal, {});
  }
  unmap_range(0, program_end);
  thread.signal_stack = {};
  thread.clear_id_address = thread.robust_list = thread.thread_pointer = 0;
  write_msr(Msr::fs_base, 0);
  path.remove_prefix(path.rfind('/') + 1);
  thread.name = {};
  std::copy_n(path.begin(), std::min(path.size(), thread.name.size() - 1), thread.name.begin());
}

u64 cpu_features() {
  std::array<u32, 4> registers{};
  __cpuid(1, registers[0], registers[1], registers[2], registers[3]);
  return registers[3];
}

// Returns the stack pointer, which points at argc.
u64 build_stack(const Invocation& invocation, const ElfFile& program, u64 base, u64 interpreter_base) {
  map_region({main_stack_top - main_stack_bytes, main_stack_top, program.stack_protection()});
  const auto put = [](u64 address, std::span<const u8> bytes) {
    if (!copy_to_program(address, bytes.data(), bytes.size()))
      stop(Text("cannot load the program: its arguments do not fit on the stack"));
  };
  u64 top = main_stack_top - sizeof(u64);  // zeros, which end the path
  const auto push = [&](std::span<const u8> bytes) {
    put(top -= bytes.size(), bytes);
    return top;
  };
  const u64 path = push(invocation.path.bytes());
  push(invocation.variables.bytes());
  u64 string = push(invocation.arguments.bytes());
  std::array<u8, 16> seed{};
  fill_random(seed);
  const u64 random = push(seed);
  constexpr std::array<u8, 7> platform_name{"x86_64"};
  const u64 platform = push(platform_name);

  const Credentials& own = credentials();
  const bool is_disguised = own.user.real != own.user.effective || own.group.real != own.group.effective;
  auxiliary = std::to_array<std::array<u64, 2>>({{AT_PHDR, base + program.segment_table()},
                                                 {AT_PHENT, sizeof(Elf64_Phdr)},
                                                 {AT_PHNUM, program.segments().size()},
                                                 {AT_PAGESZ, page_bytes},
                                                 {AT_BASE, interpreter_base},
                                                 {AT_ENTRY, base + program.entry()},
                                                 {AT_HWCAP, cpu_features()},
                                                 {AT_CLKTCK, ns_per_second / ns_per_clock_tick},
                                                 {AT_UID, own.user.real},
                                                 {AT_EUID, own.user.effective},
                                                 {AT_GID, own.group.real},
                                                 {AT_EGID, own.group.effective},
                                                 {AT_SECURE, is_disguised ? 1U : 0U},
                                                 {AT_RANDOM, random},
                                                 {AT_PLATFORM, platform},
                                                 {AT_EXECFN, path},
                                                 {AT_NULL, 0}});
  const u64 argument_count = std::ranges::count(invocation.arguments.text(), '\0');
  const u64 words = argument_count + std::ranges::count(invocation.variables.text(), '\0') + 3;
  const u64 bottom = round_down(top - sizeof(auxiliary) - words * sizeof(u64), 16);
  u64 next = bottom;
  const auto append = [&](u64 word) { put(std::exchange(next, next + sizeof(word)), bytes_of(word)); };
  append(argument_count);
  for (std::string_view rest : {invocation.arguments.text(), invocation.variables.text()}) {
    for (; !rest.empty(); string += take_until(rest, '\0').size() + 1) append(string);
    append(0);
  }
  put(next, bytes_of(auxiliary));
  return bottom;
}

}  // namespace

i64 execute(Invocation& invocation, TrapFrame& frame, Text& fault) {
  Ref<RegularFile> file;
  Ref<RegularFile> loader;
  if (const i64 error = find_program(invocation, file, fault)) return error;
  ElfFile program;
  ElfFile interpreter;
  if (const i64 error = read_elf(*file, invocation.path.text(), program, fault)) return error;
  const bool is_dynamic = !program.interpreter().empty();
  if (is_dynamic) {
    if (const i64 error = find_executable(program.interpreter(), loader, fault)) return error;
    if (const i64 error = read_elf(*loader, program.interpreter(), interpreter, fault)) return error;
  }
  if (!end_other_threads()) return -EBUSY;

  forget_old_program(invocation.path.text());
  const u64 base = program.base_as_program();
  const u64 interpreter_base = interpreter.base_as_interpreter();
  map_elf(*file, program, base);
  if (is_dynamic) map_elf(*loader, interpreter, interpreter_base);
  heap = {base + program.end(), base + program.end()};

  frame = {};
  frame.rsp = first_stack = build_stack(invocation, program, base, interpreter_base);
  fit_new_main_stack();
  frame.rip = is_dynamic ? interpreter_base + interpreter.entry() : base + program.entry();
  frame.cs = PROGRAM_CODE_SELECTOR;
  frame.ss = PROGRAM_DATA_SELECTOR;
  frame.rflags = interrupts_enabled | 2;
  reset_vector_state(frame);
  running->path = Buffer(mapped_name(file->pages));
  running->arguments = std::move(invocation.arguments);
  running->variables = std::move(invocation.variables);
  return 0;
}

void execute_first_program(const Payload& payload, TrapFrame& frame) {
  Walk walk;
  if (walk.find(AT_FDCWD, payload.working_folder()) != 0 || !S_ISDIR(walk.found->mode))
    stop(Text("cannot start in ", payload.working_folder(), " (--cwd): the guest has no such folder"));
  working_folder() = as_folder(walk.found.get());
  const auto [path, arguments, variables] = payload.strings();
  Invocation invocation{Buffer(path), Buffer(arguments), Buffer(variables)};
  Text fault;
  if (execute(invocation, frame, fault) != 0) stop(Text("cannot load the program: ", fault));
}

ProgramBreak& program_break() { return heap; }
std::string_view program_path() { return running->path.text(); }
std::string_view program_arguments() { return running->arguments.text(); }
std::string_view program_variables() { return running->variables.text(); }
std::string_view program_auxiliary_vector() {
  return {reinterpret_cast<const char*>(&auxiliary), sizeof(auxiliary)};
}
u64 first_stack_pointer() { return first_stack; }

}  // namespace farseal::kernel
