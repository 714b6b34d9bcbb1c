#include "linux/run/core_dump.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <fstream>

#include "base/posix/error.h"
#include "linux/run/proc.h"

namespace farseal::run {
namespace {

using dilos::PageNumber;

// Gaps within a span are dumped as zeros and not as holes, but each span takes two of vm.max_map_count.
constexpr u64 narrowest_gap_pages = 16;
constexpr size_t most_spans = 8192;
constexpr u64 pages_per_write = 64;

struct Span {
  Range range;
  u64 protection;
};

template <typename Step>
auto for_core(Step step) {
  try {
    return step();
  } catch (const std::runtime_error& error) {
    throw CoreFailure{error.what()};
  }
}

ssize_t written(ssize_t result) {
  return for_core([=] { return posix::checked(result, "write a temporary file"); });
}

u64 protection_of(const KernelMapping& mapping) {
  return (mapping.has(" rd") ? PROT_READ : 0) | (mapping.has(" wr") ? PROT_WRITE : 0) |
         (mapping.has(" ex") ? PROT_EXEC : 0);
}

std::string kernel_setting(const std::string& name) { return proc_text(getpid(), "../sys/kernel/" + name); }

// The kernel gives a pipe or a socket the whole core, and leaves the limit to the handler.
bool has_handler() {
  const std::string pattern = kernel_setting("core_pattern");
  return pattern.starts_with('|') || pattern.starts_with('@');
}

u64 core_limit(pid_t tid) {
  const std::string limits = proc_field(proc_text(tid, "limits"), "Max core file size");
  char* end = nullptr;
  const u64 number = std::strtoull(limits.c_str(), &end, 10);
  return end == limits.c_str() ? ~u64{0} : number;
}

// Linux 6.12 and 6.13 put the smallest mappings first, until that became a setting.
bool dumps_in_order_of_address() {
  if (const std::string sorts = kernel_setting("core_sort_vma"); !sorts.empty())
    return sorts.starts_with('0');
  const std::string release = kernel_setting("osrelease");
  return !release.starts_with("6.12.") && !release.starts_with("6.13.");
}

// The mappings that the core holds, as far as it can get before its remote pages alone reach the limit.
std::vector<KernelMapping> dumped_mappings(FaultServer& server, Space& space, pid_t tid, u64 limit) {
  std::vector<KernelMapping> dumped;
  u64 pages_left = has_handler() || !dumps_in_order_of_address() ? ~u64{0} : limit / page_bytes;
  server.quiesce();
  for (KernelMapping& mapping : mappings_of(tid)) {
    if (pages_left == 0) break;
    if (mapping.has(" dd")) continue;
    server.for_each_remote(space.range_of(mapping.start, mapping.end - mapping.start), [&](PageNumber page) {
      if (pages_left > 0 && --pages_left == 0) mapping.end = dilos::address_of(page) + page_bytes;
    });
    dumped.push_back(mapping);
  }
  return dumped;
}

// They cover the remote pages of the mappings.
std::vector<Span> remote_spans(FaultServer& server, Space& space,
                               const std::vector<KernelMapping>& mappings) {
  server.quiesce();
  for (u64 gap = narrowest_gap_pages;; gap *= 4) {
    std::vector<Span> spans;
    size_t extra_spans = 0;
    for (const KernelMapping& mapping : mappings) {
      for (const Range& part :
           space.far.paged_within(space.range_of(mapping.start, mapping.end - mapping.start))) {
        const size_t before = spans.size();
        server.for_each_remote(part, [&](PageNumber page) {
          if (spans.size() > before && page - spans.back().range.end < gap) {
            spans.back().range.end = page + 1;
          } else if (spans.size() == before || ++extra_spans <= most_spans) {
            spans.push_back({{page, page + 1}, protection_of(mapping)});
          }
        });
      }
    }
    if (extra_spans <= most_spans) return spans;
  }
}

// On a disk if possible, where the kernel can write its pages out.
posix::Descriptor create_unnamed_file(pid_t tid) {
  for (const std::string& folder : {std::string("/var/tmp"), proc_path(tid, "cwd"), std::string("/tmp")}) {
    std::string path = folder + "/farseal-core-XXXXXX";
    posix::Descriptor file(mkostemp(path.data(), O_CLOEXEC));
    if (file.get() < 0) continue;
    unlink(path.c_str());
    return file;
  }
  posix::fail("cannot create a file in /var/tmp, its working folder or /tmp: ", std::strerror(errno));
}

void copy_to_file(FaultServer& server, Space& space, const Range& range, int file, u64 offset,
                  const std::function<void()>& meanwhile) {
  std::vector<u8> contents(pages_per_write * page_bytes);
  for (PageNumber page = range.first; page < range.end;) {
    Range run{page, page};
    while (run.end < range.end && run.pages() < pages_per_write && !server.is_empty(run.end)) ++run.end;
    page = std::max(run.end, page + 1);
    if (run.pages() == 0) continue;
    if (!server.read(space, run.address(), contents.data(), run.bytes())) throw Agent::Dead{};
    const u64 place = offset + (run.first - range.first) * page_bytes;
    for (u64 done = 0; done < run.bytes();) {
      done += written(pwrite(file, &contents[done], run.bytes() - done, static_cast<off_t>(place + done)));
    }
    server.serve(0);  // for the job's other processes
    server.pause();
    meanwhile();
  }
}

// Once it has been written to, the kernel dumps a private mapping as it does anonymous memory.
void map_over(FaultServer& server, Space& space, const Span& span, u64 agents_file, u64 offset) {
  const Range& range = span.range;
  server.quiesce();
  for_core([&] {
    return space.agent().require("map a temporary file", SYS_mmap,
                                 {range.address(), range.bytes(), PROT_READ | PROT_WRITE,
                                  MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, agents_file, offset});
  });
  server.discard(range);
  space.far.erase(range);
  if (u8 byte = 0; !space.read(range.address(), &byte, 1) || !space.write(range.address(), &byte, 1))
    throw CoreFailure{"cannot write to a temporary file's mapping"};
  // On a file system that is mounted noexec this can fail, which changes only the segment's flags.
  space.agent().add(SYS_mprotect, {range.address(), range.bytes(), span.protection});
  space.agent().run();
}

}  // namespace

bool is_core_signal(int signal) {
  constexpr std::array signals{SIGQUIT, SIGILL,  SIGTRAP, SIGABRT, SIGBUS,
                               SIGFPE,  SIGSEGV, SIGXCPU, SIGXFSZ, SIGSYS};
  return std::ranges::find(signals, signal) != signals.end();
}

bool would_dump_anonymous_memory(pid_t tid) {
  if ((std::strtoull(proc_text(tid, "coredump_filter").c_str(), nullptr, 16) & 1) == 0) return false;
  return has_handler() || core_limit(tid) >= page_bytes;
}

void prepare_core_without_agent(pid_t tid) {
  if (core_limit(tid) < page_bytes) std::ofstream(proc_path(tid, "coredump_filter")) << '0';
}

void prepare_core(FaultServer& server, Space& space, pid_t tid, const std::function<void()>& meanwhile) {
  const u64 limit = core_limit(tid);
  if (limit < page_bytes) {  // a handler that ignored this would store zeros for the absent pages
    for_core([&] { return space.agent().require("forbid a core", SYS_prctl, {PR_SET_DUMPABLE, 0}); });
    return;
  }
  if (space.agent().require("ask whether it dumps core", SYS_prctl, {PR_GET_DUMPABLE}) == 0) return;
  const std::vector<KernelMapping> mappings = dumped_mappings(server, space, tid, limit);
  posix::Descriptor file;
  u64 agents_file = 0;
  u64 size = 0;
  // Fetching some pages evicts others, which the next round takes.
  for (std::vector<Span> spans; !(spans = remote_spans(server, space, mappings)).empty();) {
    if (file.get() < 0) {
      file = for_core([=] { return create_unnamed_file(tid); });
      agents_file = for_core([&] {
        const std::optional<u64> given = space.agent().give(file.get());
        if (!given)
          posix::fail("its limit on descriptors, or its seccomp filter, leaves no way to give it a file");
        return *given;
      });
    }
    for (const Span& span : spans) {
      const u64 offset = std::exchange(size, size + span.range.bytes());
      written(ftruncate(file.get(), static_cast<off_t>(size)));
      copy_to_file(server, space, span.range, file.get(), offset, meanwhile);
      map_over(server, space, span, agents_file, offset);
    }
  }
}

}  // namespace farseal::run
