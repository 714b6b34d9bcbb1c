// The files in /proc, /sys and /etc that C libraries and runtimes read, apart from those on the process and
// the cores.
#include <climits>

#include "unikernel/files/descriptors.h"
#include "unikernel/files/fifo.h"
#include "unikernel/files/generated.h"
#include "unikernel/files/inotify.h"
#include "unikernel/files/process_files.h"
#include "unikernel/files/root.h"
#include "unikernel/machine/cpu.h"
#include "unikernel/memory/address_space.h"
#include "unikernel/memory/paging.h"
#include "unikernel/net/interfaces.h"
#include "unikernel/process/system_name.h"
#include "unikernel/process/threads.h"

namespace farseal::kernel {
namespace {

// To the program, the memory nodes' room is its RAM.
void write_memory(Buffer& out) {
  const auto write = [&](const char* label, u64 bytes) {
    out.print(left_aligned(Text(label, ":"), 16), right_aligned(Text(bytes / kib), 8), " kB\n");
  };
  write("MemTotal", far_memory().total);
  write("MemFree", far_memory().free);
  write("MemAvailable", far_memory().free);
  for (const char* label : {"Buffers", "Cached", "SwapCached", "SwapTotal", "SwapFree", "Shmem"})
    write(label, 0);
  write("Mlocked", regions().locked_bytes());
}

// RFC 4122's version 4.
Text random_uuid() {
  const u64 high = random_word();
  const u64 low = random_word();
  return Text(hex_digits(high >> 32, 8), "-", hex_digits(high >> 16 & 0xffff, 4), "-4",
              hex_digits(high & 0xfff, 3), "-", hex_digits(low >> 50 | 0x8000, 4), "-",
              hex_digits(low & 0xffff'ffff'ffff, 12), "\n");
}

void write_boot_id(Buffer& out) {
  static constinit Text id;
  if (id.empty()) id = random_uuid();
  out.print(id);
}

template <u64 Value>
void write_number(Buffer& out) {
  out.print(Value, "\n");
}

template <auto Field>
void write_name(Buffer& out) {
  out.print(&(system_name.*Field)[0], "\n");
}

void provide_settings() {
  provide_text("/proc/sys/kernel/ostype", write_name<&utsname::sysname>);
  provide_text("/proc/sys/kernel/osrelease", write_name<&utsname::release>);
  provide_text("/proc/sys/kernel/version", write_name<&utsname::version>);
  provide_text("/proc/sys/kernel/hostname", write_name<&utsname::nodename>);
  provide_text("/proc/sys/kernel/domainname", write_name<&utsname::domainname>);
  provide_text("/proc/sys/kernel/pid_max", write_number<thread_id_end>);
  provide_text("/proc/sys/kernel/threads-max", write_number<thread_id_end - 1>);
  provide_text("/proc/sys/kernel/ngroups_max", write_number<NGROUPS_MAX>);
  provide_text("/proc/sys/kernel/cap_last_cap", write_number<last_capability>);
  provide_text("/proc/sys/kernel/random/boot_id", write_boot_id);
  provide_text("/proc/sys/kernel/random/uuid", [](Buffer& out) { out.print(random_uuid()); });
  provide_text("/proc/sys/vm/overcommit_memory", "1\n");  // no mapping is refused for want of memory
  provide_text("/proc/sys/vm/max_map_count", write_number<most_regions - RegionList::spare_places + 1>);
  provide_text("/proc/sys/vm/mmap_min_addr", write_number<lowest_mapping>);
  provide_text("/proc/sys/vm/nr_hugepages", "0\n");
  provide_text("/proc/sys/fs/nr_open", write_number<most_descriptors>);
  provide_text("/proc/sys/fs/file-max", write_number<most_descriptors>);
  provide_text("/proc/sys/fs/pipe-max-size", write_number<Fifo::largest_unprivileged_capacity>);
  provide_text("/proc/sys/fs/inotify/max_queued_events", write_number<most_inotify_events>);
  provide_text("/proc/sys/fs/inotify/max_user_instances", write_number<most_inotify_queues>);
  provide_text("/proc/sys/fs/inotify/max_user_watches", write_number<most_inotify_watches>);
  provide_text("/sys/kernel/mm/transparent_hugepage/enabled", "always madvise [never]\n");
}

}  // namespace

void provide_system_files() {
  provide_process_files();
  provide_processor_files();
  provide_settings();
  provide_text("/proc/meminfo", write_memory);
  provide_text("/proc/filesystems", "nodev\ttmpfs\n");
  provide_text("/proc/version", [](Buffer& out) {
    out.print(&system_name.sysname[0], " version ", &system_name.release[0], " ", &system_name.version[0],
              "\n");
  });
  for (const char* path : {"/bin", "/usr/bin", "/run", "/var/log"}) provide(path, new Folder(0755));
  provide("/etc/mtab", new SymbolicLink("/proc/self/mounts"));
  provide_text("/etc/passwd",
               "root:x:0:0:root:/root:/bin/sh\n"
               "nobody:x:65534:65534:nobody:/nonexistent:/usr/sbin/nologin\n");
  provide_text("/etc/group", "root:x:0:\nnogroup:x:65534:\nnobody:x:65534:\n");
  provide_text("/etc/nsswitch.conf", "hosts: files dns\n");
  provide_network_files();
}

}  // namespace farseal::kernel
