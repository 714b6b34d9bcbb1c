// The files in /proc, /sys and /etc that C libraries and servers read. Each is written when it is read.
#include "unikernel/files/generated.h"
#include "unikernel/files/regular_file.h"
#include "unikernel/files/root.h"
#include "unikernel/machine/cores.h"
#include "unikernel/memory/address_space.h"
#include "unikernel/memory/paging.h"
#include "unikernel/net/stack.h"
#include "unikernel/process/exec.h"
#include "unikernel/process/threads.h"

namespace farseal::kernel {
namespace {

class ProgramLink final : public Inode {
 public:
  ProgramLink() : Inode(S_IFLNK | 0777) {}

  std::string_view target() const override { return program_path(); }
};

void print_hex(Buffer& out, u64 value) {
  const Text digits(Hex{value});
  for (size_t width = digits.view().size() - 2; width < 8; ++width) out.append("0");
  out.append(digits.c_str() + 2);
}

void write_maps(Buffer& out) {
  for (const Region& region : regions().all()) {
    const auto flag = [&](int bit, const char* letter) {
      return (region.protection & bit) != 0 ? letter : "-";
    };
    const Inode* inode = region.file != nullptr ? static_cast<Inode*>(&region.file->owner()) : nullptr;
    print_hex(out, region.start);
    out.append("-");
    print_hex(out, region.end);
    out.print(" ", flag(PROT_READ, "r"), flag(PROT_WRITE, "w"), flag(PROT_EXEC, "x"),
              region.shared ? "s " : "p ");
    print_hex(out, inode != nullptr ? region.start - region.file_origin : 0);
    out.print(inode != nullptr ? " 00:01 " : " 00:00 ", inode != nullptr ? inode->number : 0, " ");
    out.append(inode != nullptr ? mapped_name(*region.file) : region.end == main_stack_top ? "[stack]" : "");
    out.append("\n");
  }
}

u64 mapped_bytes() {
  u64 total = 0;
  for (const Region& region : regions().all()) total += region.end - region.start;
  return total;
}

u64 local_bytes() { return pager().counters().local_bytes.get(); }
const char* program_name() { return all_threads().front()->name.data(); }

void write_stat(Buffer& out) {
  out.print(process_id, " (", program_name(), ") R 0 1 1 0 -1 0 ", pager().counters().faults.get(), " 0 ",
            pager().counters().fetches.get(), " 0 ", process_cpu_time_ns() / ns_per_clock_tick,
            " 0 0 0 20 0 ", all_threads().size(), " 0 0 ", mapped_bytes(), " ", local_bytes() / page_bytes);
  for (int field = 25; field <= 52; ++field) out.append(" 0");
  out.append("\n");
}

void write_status(Buffer& out) {
  out.print(
      "Name:\t", program_name(), "\nState:\tR (running)\nTgid:\t1\nPid:\t1\nPPid:\t0\nUid:\t0\t0\t0\t0\n",
      "Gid:\t0\t0\t0\t0\nVmSize:\t", mapped_bytes() / kib, " kB\nVmHWM:\t",
      pager().counters().peak_local_bytes() / kib, " kB\nVmRSS:\t", local_bytes() / kib, " kB\nVmSwap:\t",
      pager().counters().remote_bytes.get() / kib, " kB\nThreads:\t", all_threads().size(), "\n");
}

void write_memory(Buffer& out) {
  out.print("MemTotal: ", far_memory().total / kib, " kB\nMemFree: ", far_memory().free / kib,
            " kB\nMemAvailable: ", far_memory().free / kib, " kB\nBuffers: 0 kB\nCached: 0 kB\n");
}

void write_processors(Buffer& out) {
  for (size_t core = 0; core < core_count(); ++core) out.print("processor\t: ", core, "\n\n");
}

void write_core_range(Buffer& out) { out.print("0-", core_count() - 1, "\n"); }

void write_name_server(Buffer& out) {
  if (const u32 server = own_address().name_server) out.print("nameserver ", describe(server), "\n");
}

}  // namespace

void provide_system_files() {
  provide("/proc/self", new SymbolicLink("1"));
  provide("/proc/1/exe", new ProgramLink);
  provide_text("/proc/1/cmdline", [](Buffer& out) { out.append(program_arguments()); });
  provide_text("/proc/1/maps", write_maps);
  provide_text("/proc/1/mounts", [](Buffer& out) { out.append("tmpfs / tmpfs rw 0 0\n"); });
  provide("/proc/mounts", new SymbolicLink("self/mounts"));
  provide_text("/proc/1/stat", write_stat);
  provide_text("/proc/1/statm", [](Buffer& out) {
    out.print(mapped_bytes() / page_bytes, " ", local_bytes() / page_bytes, " 0 0 0 0 0\n");
  });
  provide_text("/proc/1/status", write_status);
  provide_text("/proc/cpuinfo", write_processors);
  provide_text("/proc/meminfo", write_memory);
  provide_text("/sys/devices/system/cpu/online", write_core_range);
  provide_text("/sys/devices/system/cpu/possible", write_core_range);
  provide_text("/etc/passwd", [](Buffer& out) { out.append("root:x:0:0:root:/root:/bin/sh\n"); });
  provide_text("/etc/group", [](Buffer& out) { out.append("root:x:0:\n"); });
  provide_text("/etc/hosts", [](Buffer& out) { out.append("127.0.0.1 localhost farseal\n"); });
  provide_text("/etc/nsswitch.conf", [](Buffer& out) { out.append("hosts: files dns\n"); });
  provide_text("/etc/resolv.conf", write_name_server);
}

}  // namespace farseal::kernel
