#include "memnode/pool_memory.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <mutex>

#include "base/posix/error.h"
#include "base/posix/files.h"
#include "fabric/extent_size.h"
#include "memnode/capacity.h"
#include "memnode/zeros.h"

namespace farseal::memnode {
namespace {

constexpr u64 smallest_bytes = 2 * mib;
constexpr u64 huge_page_bytes = 2 * mib;

// Starts a backing file's last page, beyond the pool, so that a node that restarts after a crash can tell its
// own file from somebody's data.
constexpr std::string_view mark = "Farseal memory node pool, format 1\n";

bool may_overwrite(int file) {
  const posix::Mapping contents = posix::Mapping::shared(file);
  const std::span<const u8> bytes = contents.bytes();
  if (bytes.size() >= page_bytes && std::memcmp(bytes.last(page_bytes).data(), mark.data(), mark.size()) == 0)
    return true;
  const off_t first_data = lseek(file, 0, SEEK_DATA);  // so that a sparse file is not filled by reading it
  if (first_data < 0 && errno == ENXIO) return true;
  return std::ranges::all_of(bytes.subspan(std::max<off_t>(first_data, 0)),
                             [](u8 byte) { return byte == 0; });
}

// Any other device that can be mapped would be overwritten with zeros too.
void require_dax(const std::string& path, dev_t device, u64 bytes) {
  const std::filesystem::path facts = Text("/sys/dev/char/", major(device), ":", minor(device)).c_str();
  std::error_code unreadable;
  if (std::filesystem::read_symlink(facts / "subsystem", unreadable).filename() != "dax")
    posix::fail("the backing file ", path, " is a device, but not a DAX device");
  u64 device_bytes = 0;
  if (std::ifstream(facts / "size") >> device_bytes && device_bytes < bytes)
    posix::fail("--size is more than the ", device_bytes / mib, " MiB of ", path);
}

bool has_transparent_huge_pages() {
  std::string choices;
  std::getline(std::ifstream("/sys/kernel/mm/transparent_hugepage/enabled"), choices);
  return !choices.empty() && choices.find("[never]") == std::string::npos;
}

}  // namespace

PoolMemory::PoolMemory(u64 bytes, const std::string& backing) : bytes_(round_down(bytes, page_bytes)) {
  if (bytes < smallest_bytes || bytes > fabric::largest_far_bytes)
    posix::fail("--size must be between ", smallest_bytes / mib, " MiB and ", fabric::largest_far_bytes / gib,
                " GiB");
  if (backing.empty()) {
    map_anonymous();
  } else {
    map_backing(backing);
  }
}

PoolMemory::~PoolMemory() {
  mapping_ = {};
  [[maybe_unused]] const bool emptied = file_.get() >= 0 && ftruncate(file_.get(), 0) == 0;
}

void PoolMemory::map_anonymous() {
  if (std::optional<posix::Mapping> huge = posix::Mapping::huge(round_up(bytes_, huge_page_bytes))) {
    mapping_ = std::move(*huge);
    page_kind_ = "huge";
    return;
  }
  if (bytes_ > ram_bytes())
    posix::fail("--size is more than this machine's ", ram_bytes() / mib, " MiB of memory");
  mapping_ = posix::Mapping::anonymous(bytes_);
  madvise(mapping_.data(), bytes_, MADV_DONTDUMP);
  if (madvise(mapping_.data(), bytes_, MADV_HUGEPAGE) == 0 && has_transparent_huge_pages())
    page_kind_ = "transparent huge";
  can_drop_pages_ = true;
}

void PoolMemory::map_backing(const std::string& path) {
  posix::Descriptor file(
      posix::checked(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600), "open the backing file ", path));
  if (flock(file.get(), LOCK_EX | LOCK_NB) != 0) posix::fail("another memory node is using ", path);
  struct stat status {};
  struct statfs file_system {};
  posix::checked(fstat(file.get(), &status) | fstatfs(file.get(), &file_system), "examine ", path);

  if (S_ISCHR(status.st_mode)) {  // DAX, which keeps its bytes and has no size to set
    require_dax(path, status.st_rdev, round_up(bytes_, huge_page_bytes));
    mapping_ = posix::Mapping::shared(file.get(), round_up(bytes_, huge_page_bytes));
    return zero(bytes());
  }
  if (!S_ISREG(status.st_mode) || (status.st_size != 0 && !may_overwrite(file.get())))
    posix::fail("the backing file ", path, " would be overwritten; name a new or empty file");

  const bool huge = file_system.f_type == HUGETLBFS_MAGIC;
  if (huge) page_kind_ = "huge";
  const u64 file_bytes = round_up(bytes_ + page_bytes, huge ? file_system.f_bsize : page_bytes);
  posix::keep_from_others(file.get(), path.c_str());
  posix::checked(ftruncate(file.get(), 0), "empty ", path);
  claim_space(file.get(), file_bytes, path.c_str());
  mapping_ = posix::Mapping::shared(file.get());
  std::ranges::copy(mark, mapping_.bytes().last(page_bytes).begin());
  guard_.emplace(bytes(), "this memory node");
  file_ = std::move(file);
}

void PoolMemory::keep_pages() {
  const std::lock_guard lock(dropping_);
  can_drop_pages_ = false;
}

void PoolMemory::zero(std::span<u8> range) const {
  const std::shared_lock lock(dropping_);
  if (can_drop_pages_ && madvise(range.data(), range.size(), MADV_DONTNEED) == 0) return;
  write_zeros(range);
}

}  // namespace farseal::memnode
