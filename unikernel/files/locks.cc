#include "unikernel/files/locks.h"

#include <sys/file.h>

#include "unikernel/memory/program_memory.h"
#include "unikernel/shares/host_inode.h"

namespace farseal::kernel {
namespace {

// The host cannot say when a lock has become free, since a call that waited there could not be interrupted.
constexpr u64 shortest_pause_ns = 250 * ns_per_microsecond;
constexpr u64 longest_pause_ns = 16 * ns_per_millisecond;

Locks* locks_of(Inode& inode) { return inode.locks != nullptr ? inode.locks : inode.locks = new Locks; }

template <typename Attempt>
i64 keep_trying(Inode& inode, bool waits, Attempt attempt) {
  if (locks_of(inode) == nullptr) return -ENOLCK;
  for (u64 pause = shortest_pause_ns;; pause = std::min(2 * pause, longest_pause_ns)) {
    if (const i64 result = attempt(*inode.locks); result != -EAGAIN || !waits) return result;
    const i64 ending = inode.host != nullptr ? sleep_until(monotonic_ns() + pause)
                                             : inode.locks->waiters.wait(Sleep::until_signal);
    if (ending == -EINTR) return restartable(ending);
  }
}

void leave_sharers(File& file, Locks& locks) {
  if (std::exchange(file.holds_whole_file_lock, false) && --locks.sharers == 0) locks.waiters.wake_all();
}

// As on Linux, a file gives up its lock before it tries for another.
i64 try_whole_file(File& file, Locks& locks, int wanted) {
  if (HostInode* host = file.inode()->host) return host->locks.lock_file(*file.host_handle(), wanted);
  leave_sharers(file, locks);
  if (wanted == LOCK_UN) return 0;
  if (locks.sharers > 0 && (wanted == LOCK_EX || locks.is_exclusive)) return -EAGAIN;
  file.holds_whole_file_lock = true;
  ++locks.sharers;
  locks.is_exclusive = wanted == LOCK_EX;
  return 0;
}

i64 try_records(const File& file, Locks& locks, const RecordLock& wanted) {
  HostLocks* host = file.inode()->host != nullptr ? &file.inode()->host->locks : nullptr;
  std::optional<Turn> turn;
  if (host != nullptr) turn.emplace(host->changing);
  if (locks.find_conflict(wanted) != nullptr) return -EAGAIN;
  if (!locks.make_room()) return -ENOLCK;
  if (const i64 error = host != nullptr && wanted.type != F_UNLCK ? host->take(file, wanted) : 0)
    return error;
  locks.set(wanted);
  return host != nullptr && wanted.type == F_UNLCK ? host->release(wanted.start, wanted.end) : 0;
}

i64 find_range(File& file, const struct flock& given, RecordLock& wanted) {
  if (given.l_whence != SEEK_SET && given.l_whence != SEEK_CUR && given.l_whence != SEEK_END) return -EINVAL;
  i64 origin = given.l_whence == SEEK_CUR ? std::max<i64>(file.seek(0, SEEK_CUR), 0) : 0;
  if (Inode* inode = file.inode(); given.l_whence == SEEK_END && inode != nullptr) {
    if (const i64 error = inode->host != nullptr ? inode->host->refresh() : 0) return error;
    origin = static_cast<i64>(inode->size());
  }
  i64 start = 0;
  if (__builtin_add_overflow(origin, given.l_start, &start)) return -EOVERFLOW;
  if (start < 0 || (given.l_len < 0 && start + given.l_len < 0)) return -EINVAL;
  wanted.start = given.l_len < 0 ? start + given.l_len : start;
  wanted.end = given.l_len < 0 ? start : given.l_len == 0 ? RecordLock::endless : wanted.start + given.l_len;
  return wanted.end > RecordLock::endless ? -EOVERFLOW : 0;
}

i64 tell_conflict(const File& file, RecordLock found, struct flock answer, u64 address) {
  const Inode* inode = file.inode();
  const RecordLock* own =
      inode != nullptr && inode->locks != nullptr ? inode->locks->find_conflict(found) : nullptr;
  const int holder = own == nullptr ? 0 : own->owner == nullptr ? static_cast<int>(process_id) : -1;
  if (own != nullptr) {
    found = *own;
  } else if (inode == nullptr || inode->host == nullptr || found.type == F_UNLCK) {
    found.type = F_UNLCK;
  } else if (const i64 error = inode->host->locks.test(*file.host_handle(), found)) {
    return error;
  }
  answer.l_type = static_cast<short>(found.type);
  if (found.type != F_UNLCK) {
    answer = {answer.l_type, SEEK_SET, static_cast<off_t>(found.start),
              static_cast<off_t>(found.end == RecordLock::endless ? 0 : found.end - found.start), holder};
  }
  return reply_with(address, answer);
}

void release_records(const File& file, const File* owner) {
  Inode* inode = file.inode();
  if (inode != nullptr && inode->locks != nullptr && inode->locks->remove_all_of(owner) &&
      inode->host != nullptr)
    inode->host->tidy_later();
}

}  // namespace

Locks::~Locks() {
  while (const RecordLock* lock = records_.pop_front()) delete lock;
  while (const RecordLock* lock = spare_.pop_front()) delete lock;
}

const RecordLock* Locks::find_conflict(const RecordLock& wanted) const {
  return records_.find([&](const RecordLock& held) {
    return wanted.type != F_UNLCK && held.owner != wanted.owner && held.start < wanted.end &&
           wanted.start < held.end && (held.type == F_WRLCK || wanted.type == F_WRLCK);
  });
}

std::pair<u64, u64> Locks::first_gap(u64 start) const {
  for (const RecordLock& held : records_) {
    if (held.start > start) return {start, held.start};
    start = std::max(start, held.end);
  }
  return {start, RecordLock::endless};
}

// A lock in the middle of another makes three of one.
bool Locks::make_room() {
  while (spare_.size() < 2) {
    auto* lock = new RecordLock;
    if (lock == nullptr) return false;
    spare_.push_back(*lock);
  }
  return true;
}

void Locks::insert(const RecordLock& lock) {
  RecordLock& added = *spare_.pop_front() = lock;
  RecordLock* before = records_.back();
  while (before != nullptr && before->start > lock.start) before = before->link.previous;
  records_.insert_after(before, added);
}

void Locks::set(const RecordLock& wanted) {
  RecordLock joined = wanted;
  std::array<std::optional<RecordLock>, 2> remains;  // before it and after it
  for (RecordLock& held : records_) {
    if (held.owner != wanted.owner || held.start > wanted.end || held.end < wanted.start) continue;
    if (held.type == wanted.type) {
      joined.start = std::min(joined.start, held.start);
      joined.end = std::max(joined.end, held.end);
    } else {
      if (held.start < wanted.start) remains[0].emplace(held).end = wanted.start;
      if (held.end > wanted.end) remains[1].emplace(held).start = wanted.end;
    }
    records_.remove(held);
    spare_.push_back(held);
  }
  for (const std::optional<RecordLock>& lock : remains) {
    if (lock) insert(*lock);
  }
  if (wanted.type != F_UNLCK) insert(joined);
  while (spare_.size() > 2) delete spare_.pop_front();
  waiters.wake_all();
}

bool Locks::remove_all_of(const File* owner) {
  const size_t before = records_.size();
  for (RecordLock& held : records_) {
    if (held.owner != owner) continue;
    records_.remove(held);
    delete &held;
  }
  waiters.wake_all();
  return records_.size() != before;
}

// Nobody else can open a file that has no inode, so a lock on one has nobody to keep out.
i64 lock_whole_file(File& file, int operation) {
  const int wanted = operation & ~LOCK_NB;
  if (wanted != LOCK_SH && wanted != LOCK_EX && wanted != LOCK_UN) return -EINVAL;
  if ((file.flags & O_PATH) != 0 || (wanted != LOCK_UN && !file.can_read() && !file.can_write()))
    return -EBADF;
  if (file.inode() == nullptr) return 0;
  return keep_trying(*file.inode(), wanted == operation,
                     [&](Locks& locks) { return try_whole_file(file, locks, wanted); });
}

i64 lock_records(File& file, int command, u64 address) {
  if ((file.flags & O_PATH) != 0) return -EBADF;
  const std::optional<struct flock> given = read_program<struct flock>(address);
  if (!given) return -EFAULT;
  const bool is_files_own = command == F_OFD_GETLK || command == F_OFD_SETLK || command == F_OFD_SETLKW;
  RecordLock wanted{{}, is_files_own ? &file : nullptr, given->l_type, 0, 0, {}};
  if (const i64 error = find_range(file, *given, wanted)) return error;
  const bool is_known = wanted.type == F_RDLCK || wanted.type == F_WRLCK || wanted.type == F_UNLCK;
  if (!is_known || (is_files_own && given->l_pid != 0) || (command == F_GETLK && wanted.type == F_UNLCK))
    return -EINVAL;
  if (command == F_GETLK || command == F_OFD_GETLK) return tell_conflict(file, wanted, *given, address);
  if ((wanted.type == F_RDLCK && !file.can_read()) || (wanted.type == F_WRLCK && !file.can_write()))
    return -EBADF;
  if (file.inode() == nullptr) return 0;
  return keep_trying(*file.inode(), command == F_SETLKW || command == F_OFD_SETLKW,
                     [&](Locks& locks) { return try_records(file, locks, wanted); });
}

void release_process_locks(const File& file) {
  if ((file.flags & O_PATH) == 0) release_records(file, nullptr);
}

void release_own_locks(File& file) {
  if (Locks* locks = file.inode()->locks) leave_sharers(file, *locks);
  release_records(file, &file);
}

}  // namespace farseal::kernel
