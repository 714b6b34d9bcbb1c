#include "linux/run/outside_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <sys/sysmacros.h>

#include <cinttypes>
#include <filesystem>
#include <sstream>

#include "linux/run/proc.h"

namespace farseal::run {
namespace {

// In an entry of pagemap.
constexpr u64 present = u64{1} << 63;
constexpr u64 of_file = u64{1} << 61;
constexpr u64 exclusive = u64{1} << 56;

constexpr u64 most_entries = 4096;

// Calls visit(page, entry) for the pages that are present. False if the process cannot be read, or has gone.
template <typename Visit>
bool for_each_present(const ProcessMaps& process, u64 first, u64 end, Visit visit) {
  std::array<u64, most_entries> entries;  // NOLINT: filled below
  while (first < end) {
    const ssize_t bytes =
        pread(process.pagemap.get(), entries.data(), std::min(end - first, most_entries) * sizeof(u64),
              static_cast<off_t>(first * sizeof(u64)));
    if (bytes <= 0) return false;
    for (const u64 entry : std::span(entries).first(bytes / sizeof(u64))) {
      if ((entry & present) != 0) visit(first, entry);
      ++first;
    }
  }
  return true;
}

// A device is never opened, since that has effects.
posix::Descriptor open_if_same(const std::string& path, dev_t device, u64 inode) {
  const posix::Descriptor place(open(path.c_str(), O_PATH | O_CLOEXEC));
  struct stat status {};
  if (fstat(place.get(), &status) != 0 || !S_ISREG(status.st_mode) || status.st_dev != device ||
      status.st_ino != inode)
    return {};
  return posix::Descriptor(
      open(Text("/proc/self/fd/", place.get()).c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
}

u64 swap_in_use() {
  struct sysinfo machine {};
  sysinfo(&machine);
  return (machine.totalswap - machine.freeswap) * machine.mem_unit;
}

// The first page from `first` on that is not a hole, or `end`. A mapping can have terabytes of them.
u64 skip_holes(const posix::Descriptor& file, u64 first, u64 end) {
  if (file.get() < 0) return first;
  const off_t data = lseek(file.get(), static_cast<off_t>(first * page_bytes), SEEK_DATA);
  if (data < 0) return errno == ENXIO ? end : first;
  return std::min(data / page_bytes, end);
}

// Not under a seccomp filter, which may kill for mincore(), as systemd's @system-service does.
bool find_resident(const posix::Descriptor& file, u64 first, std::span<u8> flags) {
  if (prctl(PR_GET_SECCOMP) != 0) return false;
  const size_t bytes = flags.size() * page_bytes;
  void* view =
      mmap(nullptr, bytes, PROT_NONE, MAP_SHARED, file.get(), static_cast<off_t>(first * page_bytes));
  if (view == MAP_FAILED) return false;
  const bool is_known = mincore(view, bytes, flags.data()) == 0;
  munmap(view, bytes);
  return is_known;
}

}  // namespace

ProcessMaps::ProcessMaps(pid_t thread)
    : tid(thread), pagemap(open(proc_path(thread, "pagemap").c_str(), O_RDONLY | O_CLOEXEC)) {
  if (pagemap.get() >= 0) maps = proc_text(tid, "maps");
}

OutsideMemory::OutsideMemory() {
  const posix::Descriptor sample(memfd_create("farseal-sample", MFD_CLOEXEC));
  if (struct stat status{}; fstat(sample.get(), &status) == 0) anonymous_shared_device_ = status.st_dev;
}

void OutsideMemory::add(const ProcessMaps& process, const std::vector<Range>& far) {
  if (sums_.table == 0) swapped_bytes_ = swap_in_use();  // at the first process of a count
  const std::string status = proc_text(process.tid, "status");
  sums_.table += std::strtoull(proc_field(status, "VmPTE:").c_str(), nullptr, 10) * kib;
  auto next_far = far.begin();
  u64 file_end = 0;  // of the last mapping, if that may be a program's data
  std::istringstream lines(process.maps);
  for (std::string line; std::getline(lines, line);) {
    Mapping mapping;
    char sharing = 0;
    unsigned major = 0;
    unsigned minor = 0;
    int name_at = 0;
    if (std::sscanf(line.c_str(), "%" SCNx64 "-%" SCNx64 " %*3c%c %" SCNx64 " %x:%x %" SCNu64 " %n",
                    &mapping.first, &mapping.end, &sharing, &mapping.offset, &major, &minor, &mapping.inode,
                    &name_at) != 7)
      continue;
    for (u64* bytes : {&mapping.first, &mapping.end, &mapping.offset}) *bytes /= page_bytes;
    mapping.device = makedev(major, minor);
    mapping.is_shared = sharing == 's';
    mapping.name = line.substr(name_at);
    if (mapping.name.starts_with("[v")) continue;  // the kernel's own pages, such as [vdso]

    const Kind kind = kind_of(process.tid, mapping);
    if (kind == Kind::hugetlb || (kind == Kind::shared_memory && mapping.is_shared))
      add_file(process, mapping, kind == Kind::hugetlb);
    const bool may_be_data = mapping.device != 0 && !mapping.is_shared && mapping.offset != 0;
    const bool follows_file = std::exchange(file_end, may_be_data ? mapping.end : 0) == mapping.first;
    if (mapping.is_shared || kind == Kind::hugetlb) continue;

    // Of the anonymous memory, only stacks and the zeros that end a program's data are not far.
    u64& rest =
        mapping.device == 0 && (!follows_file || mapping.name == "[stack]") && mapping.name != "[heap]"
            ? sums_.stack
            : sums_.other;
    for (u64 page = mapping.first; page < mapping.end;) {
      while (next_far != far.end() && next_far->address() / page_bytes + next_far->pages() <= page)
        ++next_far;
      const u64 far_first = next_far != far.end() ? next_far->address() / page_bytes : mapping.end;
      const bool is_far = far_first <= page;
      const u64 stop = std::min(mapping.end, is_far ? far_first + next_far->pages() : far_first);
      if (!is_far || next_far->is_locked)
        (is_far ? sums_.locked : rest) += anonymous_bytes(process, page, stop);
      page = stop;
    }
  }
}

OutsideMemory::Kind OutsideMemory::kind_of(pid_t tid, const Mapping& mapping) {
  if (mapping.device == 0 || major(mapping.device) != 0) return Kind::ordinary;
  if (mapping.device == anonymous_shared_device_) return Kind::shared_memory;
  const auto [known, is_new] = devices_.try_emplace(mapping.device, Kind::ordinary);
  if (!is_new) return known->second;
  const std::string mounts = proc_text(tid, "mountinfo");
  const size_t mount = mounts.find(Text(" 0:", minor(mapping.device), " /").view());
  if (const size_t type = mounts.find(" - ", mount); type != std::string::npos) {
    const std::string_view rest = std::string_view(mounts).substr(type);
    if (rest.starts_with(" - tmpfs ")) known->second = Kind::shared_memory;
    if (rest.starts_with(" - hugetlbfs ")) known->second = Kind::hugetlb;
  } else if (mapping.name.starts_with("/anon_hugepage") || mapping.name.starts_with("/memfd:") ||
             mapping.name.starts_with("/SYSV")) {
    known->second = Kind::hugetlb;  // which has a hidden mount for each size of page
  }
  return known->second;
}

// map_files takes CAP_SYS_ADMIN or CAP_CHECKPOINT_RESTORE. Without those, a memfd may still be open in the
// process.
posix::Descriptor OutsideMemory::open_file(pid_t tid, const Mapping& mapping, bool may_search) {
  std::ostringstream name;
  name << "map_files/" << std::hex << mapping.first * page_bytes << '-' << mapping.end * page_bytes;
  posix::Descriptor file = open_if_same(proc_path(tid, name.str()), mapping.device, mapping.inode);
  if (!may_search || !mapping.name.starts_with("/memfd:")) return file;
  std::error_code error;
  for (std::filesystem::directory_iterator at(proc_path(tid, "fd"), error), end;
       file.get() < 0 && !error && at != end; at.increment(error))
    file = open_if_same(at->path(), mapping.device, mapping.inode);
  return file;
}

// A page of the file can be resident although no process has it mapped just now, as when the one that wrote
// it has ended. Only the file itself can tell. Without it, a page counts from when it is first seen.
void OutsideMemory::add_file(const ProcessMaps& process, const Mapping& mapping, bool is_hugetlb) {
  MemoryFile& file = files_[{mapping.device, mapping.inode, mapping.name.starts_with("/SYSV")}];
  file.is_hugetlb = is_hugetlb;
  const bool is_first = !std::exchange(file.is_mapped, true);
  if (file.allocated_bytes && swapped_bytes_ == 0) return;
  const posix::Descriptor opened =
      is_hugetlb ? posix::Descriptor() : open_file(process.tid, mapping, is_first);
  if (struct stat status{}; fstat(opened.get(), &status) == 0 && status.st_nlink == 0) {
    file.allocated_bytes = status.st_blocks * S_BLKSIZE;
    if (swapped_bytes_ == 0) return;
  }
  const u64 end = mapping.offset + mapping.end - mapping.first;
  for (u64 first = mapping.offset, count = 0; first < end; first += count) {
    const u64 data = skip_holes(opened, first, end);
    if (data == end) return;
    first = std::max(first, round_down(data, chunk_pages));
    const u64 skipped = first % chunk_pages;
    count = std::min(end - first, chunk_pages - skipped);
    const Bits part = ~Bits() >> (chunk_pages - count) << skipped;
    const auto found = file.chunks.find(first / chunk_pages);
    Chunk chunk = found != file.chunks.end() ? found->second : Chunk{};
    const bool is_repeat = (chunk.mapped & part) == part;
    chunk.mapped |= part;
    std::array<u8, chunk_pages> flags;  // NOLINT: filled by find_resident()
    if (opened.get() >= 0 && !is_repeat && find_resident(opened, first, std::span(flags).first(count))) {
      for (u64 index = 0; index < count; ++index) chunk.resident[skipped + index] = (flags[index] & 1) != 0;
      chunk.is_exact = true;
    } else if ((chunk.resident & part) != part && !(is_repeat && chunk.is_exact)) {
      const u64 page = mapping.first + first - mapping.offset;
      const auto note = [&](u64 seen, u64 /*entry*/) { chunk.resident.set(skipped + seen - page); };
      if (!for_each_present(process, page, page + count, note)) return;
    }
    // A huge mapping that is mostly holes must not cost memory here.
    if (chunk.resident.any() || found != file.chunks.end()) file.chunks[first / chunk_pages] = chunk;
  }
}

// A page that fork() has left in several processes is at the same address in each.
u64 OutsideMemory::anonymous_bytes(const ProcessMaps& process, u64 first, u64 end) {
  u64 pages = 0;
  for_each_present(process, first, end, [&](u64 page, u64 entry) {
    if ((entry & of_file) != 0) return;
    if ((entry & exclusive) != 0) return void(++pages);
    // The kernel's page of zeros looks like that too, so such a page counts at its second sighting.
    auto& [once, twice] = inherited_[page / chunk_pages];
    const size_t index = page % chunk_pages;
    if (once[index] && !twice[index]) ++pages;
    (once[index] ? twice : once).set(index);
  });
  return pages * page_bytes;
}

OutsideBytes OutsideMemory::finish() {
  for (auto& [key, file] : files_) {
    u64 bytes = 0;
    for (auto& [number, chunk] : file.chunks) {
      chunk.resident &= std::exchange(chunk.mapped, {});
      bytes += chunk.resident.count() * page_bytes;
    }
    const u64 allocated = std::exchange(file.allocated_bytes, {}).value_or(0);
    (file.is_hugetlb ? sums_.hugetlb : sums_.shared) +=
        std::max(bytes, allocated - std::min(allocated, swapped_bytes_));
    file.is_mapped = false;
    std::erase_if(file.chunks, [](const auto& each) { return each.second.resident.none(); });
  }
  std::erase_if(files_, [](const auto& each) { return each.second.chunks.empty(); });
  inherited_.clear();
  devices_.clear();
  return std::exchange(sums_, {});
}

}  // namespace farseal::run
