#include "unikernel/files/process_status.h"

#include "unikernel/files/descriptors.h"
#include "unikernel/files/generated.h"
#include "unikernel/files/paths.h"
#include "unikernel/files/regular_file.h"
#include "unikernel/memory/address_space.h"
#include "unikernel/memory/paging.h"
#include "unikernel/process/exec.h"
#include "unikernel/process/limits.h"
#include "unikernel/process/signals.h"
#include "unikernel/process/threads.h"
#include "unikernel/support/views.h"

namespace farseal::kernel {
namespace {

struct Sizes {
  Sizes() {
    for (const Region& region : regions().all()) {
      const u64 bytes = region.end - region.start;
      if (region.start >= main_stack_bottom()) {
        stack += bytes;
      } else if (region.is_data()) {
        data += bytes;
      } else if ((region.protection & PROT_EXEC) != 0) {
        code += bytes;
      }
    }
  }

  u64 mapped = regions().mapped_bytes();
  u64 resident = pager().counters().local_bytes.get();
  u64 data = 0;
  u64 stack = 0;
  u64 code = 0;
};

struct Dispositions {
  Dispositions() {
    for (int signal = 1; signal <= last_signal; ++signal) {
      const u64 handler = action_for(signal).handler;
      if (handler != SignalAction::by_default)
        (handler == SignalAction::ignore ? ignored : caught) |= signal_bit(signal);
    }
  }

  u64 ignored = 0;
  u64 caught = 0;
};

std::string_view state_of(const Thread& thread) {
  return thread.state == Thread::State::awake    ? "R (running)"
         : thread.state == Thread::State::asleep ? "S (sleeping)"
                                                 : "D (disk sleep)";
}

// The faults are the whole process's.
void write_stat(Buffer& out, const Thread& thread, u32 id, u64 cpu_ns) {
  constexpr u64 old_signals = 0x7fff'ffff;
  const dilos::Counters& counters = pager().counters();
  const Sizes sizes;
  const Dispositions dispositions;
  out.print(id, " (", thread.name.data(), ") ", prefix_of(state_of(thread), 1), " 0 1 1 0 -1 0 ");
  out.print(counters.zero_fills.get(), " 0 ", counters.fetches.get() - counters.prefetches.get(), " 0 ");
  out.print(cpu_ns / ns_per_clock_tick, " 0 0 0 ", 20 + thread.priority.nice, " ", thread.priority.nice, " ");
  out.print(all_threads().size(), " 0 ", thread.started_ns / ns_per_clock_tick, " ", sizes.mapped, " ",
            sizes.resident / page_bytes, " ", soft_limit(RLIMIT_RSS), " 0 0 ", first_stack_pointer(),
            " 0 0 ");
  out.print(thread.pending.set & old_signals, " ", thread.blocked & old_signals, " ",
            dispositions.ignored & old_signals, " ", dispositions.caught & old_signals, " 0 0 0 ", SIGCHLD,
            " ");
  out.print(thread.core, " 0 ", thread.priority.policy, " 0 0 0 0 0 ", program_break().start, " 0 0 0 0 0\n");
}

void write_ids(Buffer& out, const char* label, const Ids& ids) {
  out.print(label, ":\t", ids.real, "\t", ids.effective, "\t", ids.saved, "\t", ids.for_files, "\n");
}

void write_size(Buffer& out, const char* label, u64 bytes) {
  out.print(label, ":\t", right_aligned(Text(bytes / kib), 8), " kB\n");
}

void write_set(Buffer& out, const char* label, u64 set) {
  out.print(label, ":\t", hex_digits(set, 16), "\n");
}

void write_core_list(Buffer& out, u64 cores) {
  for (const char* separator = ""; cores != 0; separator = ",") {
    const int first = std::countr_zero(cores);
    const int last = first + std::countr_one(cores >> first) - 1;
    out.print(separator, first);
    if (last != first) out.print("-", last);
    cores &= ~u64{1} << last;
  }
}

std::string_view name_of(const Region& region) {
  const ProgramBreak& heap = program_break();
  if (region.file != nullptr) return mapped_name(*region.file);
  if (region.end == main_stack_top) return "[stack]";
  return heap.start < heap.end && region.start < heap.end && heap.start < region.end ? "[heap]" : "";
}

}  // namespace

void write_process_stat(Buffer& out, const Thread& first) {
  write_stat(out, first, process_id, process_cpu_time_ns());
}
void write_thread_stat(Buffer& out, const Thread& thread) {
  write_stat(out, thread, thread.id, cpu_time_ns(thread));
}

void write_thread_status(Buffer& out, const Thread& thread) {
  const Credentials& own = thread.credentials;
  const u32 mask = creation_mask();
  out.print("Name:\t", thread.name.data(), "\nUmask:\t0", mask >> 6, mask >> 3 & 7, mask & 7, "\nState:\t",
            state_of(thread), "\nTgid:\t", process_id, "\nPid:\t", thread.id, "\nPPid:\t0\nTracerPid:\t0\n");
  write_ids(out, "Uid", own.user);
  write_ids(out, "Gid", own.group);
  out.print("FDSize:\t", descriptor_end(), "\nGroups:\t");
  for (const u32 group : own.other_groups()) out.print(group, " ");
  out.append(own.other_groups().empty() ? " \n" : "\n");

  const Sizes sizes;
  write_size(out, "VmPeak", regions().most_mapped_bytes());
  write_size(out, "VmSize", sizes.mapped);
  write_size(out, "VmLck", regions().locked_bytes());
  write_size(out, "VmHWM", pager().counters().peak_local_bytes());
  write_size(out, "VmRSS", sizes.resident);
  write_size(out, "VmData", sizes.data);
  write_size(out, "VmStk", sizes.stack);
  write_size(out, "VmExe", sizes.code);
  write_size(out, "VmSwap", pager().counters().remote_bytes.get());
  out.print("Threads:\t", all_threads().size(), "\n");

  const Dispositions dispositions;
  write_set(out, "SigPnd", thread.pending.set);
  write_set(out, "ShdPnd", signals_pending_for_process());
  write_set(out, "SigBlk", thread.blocked);
  write_set(out, "SigIgn", dispositions.ignored);
  write_set(out, "SigCgt", dispositions.caught);
  write_set(out, "CapInh", own.inheritable_capabilities);
  write_set(out, "CapPrm", own.permitted_capabilities);
  write_set(out, "CapEff", own.effective_capabilities);
  write_set(out, "CapBnd", all_capabilities);
  out.print("NoNewPrivs:\t", own.gains_no_privileges ? 1 : 0, "\nSeccomp:\t0\nCpus_allowed:\t");
  const u64 cores = thread.allowed_cores;
  if (cores >> 32 != 0) out.print(hex_digits(cores >> 32, 1), ",");
  out.print(hex_digits(static_cast<u32>(cores), cores >> 32 != 0 ? 8 : 1), "\nCpus_allowed_list:\t");
  write_core_list(out, cores);
  out.append("\nMems_allowed:\t1\nMems_allowed_list:\t0\n");
}

void write_memory_use(Buffer& out) {
  const Sizes sizes;
  out.print(sizes.mapped / page_bytes, " ", sizes.resident / page_bytes, " 0 ", sizes.code / page_bytes,
            " 0 ", (sizes.data + sizes.stack) / page_bytes, " 0\n");
}

void write_maps(Buffer& out) {
  for (const Region& region : regions().all()) {
    const auto flag = [&](int bit, const char* letter) {
      return (region.protection & bit) != 0 ? letter : "-";
    };
    const Inode* inode = region.file != nullptr ? static_cast<Inode*>(&region.file->owner()) : nullptr;
    out.print(hex_digits(region.start, 8), "-", hex_digits(region.end, 8), " ", flag(PROT_READ, "r"),
              flag(PROT_WRITE, "w"), flag(PROT_EXEC, "x"), region.shared ? "s " : "p ",
              hex_digits(inode != nullptr ? region.start - region.file_origin : 0, 8),
              inode != nullptr ? " 00:01 " : " 00:00 ", inode != nullptr ? inode->number : 0, " ");
    out.append(name_of(region));
    out.append("\n");
  }
}

void write_limits(Buffer& out) {
  // In the order of their numbers.
  static constexpr std::array<std::array<const char*, 2>, RLIM_NLIMITS> labels{
      {{"cpu time", "seconds"},
       {"file size", "bytes"},
       {"data size", "bytes"},
       {"stack size", "bytes"},
       {"core file size", "bytes"},
       {"resident set", "bytes"},
       {"processes", "processes"},
       {"open files", "files"},
       {"locked memory", "bytes"},
       {"address space", "bytes"},
       {"file locks", "locks"},
       {"pending signals", "signals"},
       {"msgqueue size", "bytes"},
       {"nice priority", ""},
       {"realtime priority", ""},
       {"realtime timeout", "us"}}};
  const auto write_row = [&](const Text& name, const Text& soft, const Text& hard, const char* unit) {
    out.print(left_aligned(name, 26), left_aligned(soft, 21), left_aligned(hard, 21),
              left_aligned(Text(unit), 10), "\n");
  };
  const auto amount = [](u64 limit) { return limit == RLIM_INFINITY ? Text("unlimited") : Text(limit); };
  write_row(Text("Limit"), Text("Soft Limit"), Text("Hard Limit"), "Units");
  for (int resource = 0; resource < RLIM_NLIMITS; ++resource) {
    const rlimit limit = limit_on(resource);
    write_row(Text("Max ", labels[resource][0]), amount(limit.rlim_cur), amount(limit.rlim_max),
              labels[resource][1]);
  }
}

}  // namespace farseal::kernel
