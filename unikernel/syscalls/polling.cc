// Waiting for any of several descriptors.
#include <climits>

#include "unikernel/files/descriptors.h"
#include "unikernel/files/epoll.h"
#include "unikernel/net/stack.h"
#include "unikernel/process/timers.h"
#include "unikernel/process/waiting.h"
#include "unikernel/syscalls/syscalls.h"

namespace farseal::kernel {
namespace {

// A thread that always finds something ready would otherwise hear of nothing new until the next tick.
void catch_up() {
  poll_network();
  refresh_internet_sockets();
  expire_timers();
}

u64 deadline_after_ms(int milliseconds) {
  return milliseconds < 0    ? never
         : milliseconds == 0 ? 0
                             : monotonic_ns() + milliseconds * ns_per_millisecond;
}

// Returns how many have events.
i64 look_at(std::span<pollfd> entries) {
  i64 count = 0;
  for (pollfd& entry : entries) {
    const Ref<File> file = find_usable_file(entry.fd);
    const u32 events = file ? file->events() & (entry.events | always_reported) : entry.fd < 0 ? 0 : POLLNVAL;
    entry.revents = static_cast<short>(events);
    count += events != 0 ? 1 : 0;
  }
  return count;
}

i64 sleep_watching(std::span<const pollfd> entries, u64 deadline) {
  const Buffer room(entries.size() * sizeof(Watch));
  if (room.failed()) return -ENOMEM;
  size_t count = 0;
  for (const pollfd& entry : entries) {
    if (const Ref<File> file = find_file(entry.fd))
      new (&room.as<Watch>()[count++]) Watch(*file, entry.events);
  }
  const i64 result = sleep_until(deadline);
  std::destroy_n(room.as<Watch>().begin(), count);
  return result;
}

// Calls look() until it is not 0, with a sleep between each two.
template <typename Look>
i64 await(std::span<const pollfd> watched, u64 deadline, Look look) {
  catch_up();
  for (i64 result = 0;; result = sleep_watching(watched, deadline)) {
    if (const i64 count = look()) return count;
    if (result != 0) return result == -ETIMEDOUT ? 0 : result;
  }
}

i64 poll(u64 address, u32 count, u64 deadline) {
  if (count > descriptor_limit()) return -EINVAL;
  const Buffer copy(count * sizeof(pollfd));
  if (copy.failed()) return -ENOMEM;
  if (!copy_from_program(copy.data(), address, copy.size())) return -EFAULT;
  const i64 result = await(copy.as<pollfd>(), deadline, [&] { return look_at(copy.as<pollfd>()); });
  return copy_to_program(address, copy.data(), copy.size()) ? result : -EFAULT;
}

// select()'s three sets, one after another, as a list for poll().
class Selection {
 public:
  Selection(const Syscall& call, u32 count)
      : addresses_{call[1], call[2], call[3]},
        count_(count),
        set_bytes_(round_up(count, 64) / 8),
        sets_(3 * set_bytes_) {}

  i64 read() {
    if (sets_.failed()) return -ENOMEM;
    std::ranges::fill(sets_.bytes(), 0);
    for (size_t set = 0; set < 3; ++set) {
      if (addresses_[set] != 0 && !copy_from_program(&byte(set, 0), addresses_[set], set_bytes_))
        return -EFAULT;
    }
    for (int descriptor = 0; descriptor < static_cast<int>(count_); ++descriptor) {
      pollfd entry{descriptor, 0, 0};
      for (size_t set = 0; set < 3; ++set) {
        if ((byte(set, descriptor) >> descriptor % 8 & 1) != 0)
          entry.events = static_cast<short>(entry.events | asked[set]);
      }
      if (entry.events != 0) entries_.append({reinterpret_cast<const char*>(&entry), sizeof(entry)});
    }
    return entries_.failed() ? -ENOMEM : 0;
  }

  std::span<pollfd> entries() const { return entries_.as<pollfd>(); }

  i64 look() {
    look_at(entries());
    std::ranges::fill(sets_.bytes(), 0);
    i64 count = 0;
    for (const pollfd& entry : entries()) {
      if (entry.revents == POLLNVAL) return -EBADF;
      for (size_t set = 0; set < 3; ++set) {
        if ((entry.events & asked[set]) == 0 || (entry.revents & counted[set]) == 0) continue;
        byte(set, entry.fd) |= 1 << entry.fd % 8;
        ++count;
      }
    }
    return count;
  }

  bool write() {
    for (size_t set = 0; set < 3; ++set) {
      if (addresses_[set] != 0 && !copy_to_program(addresses_[set], &byte(set, 0), set_bytes_)) return false;
    }
    return true;
  }

 private:
  static constexpr std::array asked{POLLIN, POLLOUT, POLLPRI};
  static constexpr std::array counted{POLLIN | POLLHUP | POLLERR, POLLOUT | POLLERR, POLLPRI};

  u8& byte(size_t set, int descriptor) { return sets_.data()[set * set_bytes_ + descriptor / 8]; }

  std::array<u64, 3> addresses_;
  u32 count_;
  size_t set_bytes_;
  Buffer sets_;
  Buffer entries_;
};

i64 select(const Syscall& call, u64 deadline) {
  if (call.integer(0) < 0) return -EINVAL;
  Selection selection(call, std::min<u32>(call.integer(0), std::max<u32>(descriptor_end(), FD_SETSIZE)));
  if (const i64 error = call.integer(0) > 0 ? selection.read() : 0) return error;
  const i64 result = await(selection.entries(), deadline, [&] { return selection.look(); });
  return result < 0 || call.integer(0) == 0 || selection.write() ? result : -EFAULT;
}

i64 select_by_timeval(const Syscall& call) {
  if (call[4] == 0) return select(call, never);
  std::optional<timeval> time = read_program<timeval>(call[4]);
  if (time && time->tv_sec >= 0 &&
      time->tv_sec < INT_MAX)  // here alone, Linux takes a million microseconds or more
    time = timeval{time->tv_sec + time->tv_usec / 1'000'000, time->tv_usec % 1'000'000};
  const std::optional<u64> ns = time ? nanoseconds_in(*time) : std::nullopt;
  if (!ns) return time ? -EINVAL : -EFAULT;
  const u64 deadline = monotonic_ns() + *ns;
  const i64 result = select(call, deadline);
  offer(call[4], as_timeval(elapsed(monotonic_ns(), deadline)));
  return result;
}

// For the calls that take a timespec and signals to block. Most write back the time that is left.
template <typename Wait>
i64 with_timespec(u64 time, bool tells_rest, u64 signals, u64 signals_bytes, Wait wait) {
  u64 deadline = never;
  if (const i64 error = read_deadline(time, deadline)) return error;
  if (const i64 error = block_during_call(signals, signals_bytes)) return error;
  const i64 result = wait(deadline);
  if (tells_rest) offer(time, as_timespec(elapsed(monotonic_ns(), deadline)));
  return unblock_unless_interrupted(result);
}

i64 change_epoll(int epoll_descriptor, int operation, int descriptor, u64 address) {
  epoll_event event{};
  if (operation != EPOLL_CTL_DEL && !copy_from_program(&event, address, sizeof(event))) return -EFAULT;
  const Ref<File> epoll = find_usable_file(epoll_descriptor);
  const Ref<File> file = find_usable_file(descriptor);
  if (!epoll || !file) return -EBADF;
  if (!file->can_be_watched()) return -EPERM;
  return epoll->kind == File::Kind::epoll
             ? static_cast<Epoll&>(*epoll).change(operation, descriptor, *file, event)
             : -EINVAL;
}

// How many of the bytes, from the first on, the program could write.
size_t writable_bytes(u64 address, size_t bytes) {
  u64 end = address;
  while (end - address < bytes && reach(end, true) != nullptr) end = round_down(end, page_bytes) + page_bytes;
  return std::min(bytes, end - address);
}

// Gives the program the events that are ready. Those for which its buffer is no good stay pending.
i64 collect(Epoll& epoll, u64 address, size_t most) {
  most = std::min(most, epoll.most_events());
  if (most == 0) return 0;
  most = writable_bytes(address, most * sizeof(epoll_event)) / sizeof(epoll_event);
  if (most == 0) return epoll.events() != 0 ? -EFAULT : 0;
  std::array<epoll_event, 256> few;
  const Buffer many(most > few.size() ? most * sizeof(epoll_event) : 0);
  const std::span found =
      many.size() > 0 ? many.as<epoll_event>() : std::span(few).first(std::min(most, few.size()));
  const size_t count = epoll.collect(found);
  return copy_to_program(address, found.data(), count * sizeof(epoll_event)) ? static_cast<i64>(count)
                                                                             : -EFAULT;
}

i64 await_epoll(const Syscall& call, u64 deadline) {
  const Ref<File> epoll = find_usable_file(call.integer(0));
  if (!epoll) return -EBADF;
  const int most = call.integer(2);
  if (epoll->kind != File::Kind::epoll || most <= 0 || std::cmp_greater(most, INT_MAX / sizeof(epoll_event)))
    return -EINVAL;
  const Watch watch(*epoll, readable);
  return await({}, deadline, [&] { return collect(static_cast<Epoll&>(*epoll), call[1], most); });
}

}  // namespace

Outcome polling_syscall(const Syscall& call) {
  switch (call.number) {
    case __NR_poll:
      return poll(call[0], call.integer(1), deadline_after_ms(call.integer(2)));
    case __NR_ppoll:
      return with_timespec(call[2], true, call[3], call[4],
                           [&](u64 deadline) { return poll(call[0], call.integer(1), deadline); });
    case __NR_select:
      return select_by_timeval(call);
    case __NR_pselect6: {
      std::array<u64, 2> signals{};
      if (call[5] != 0 && !copy_from_program(&signals, call[5], sizeof(signals))) return -EFAULT;
      return with_timespec(call[4], true, signals[0], signals[1],
                           [&](u64 deadline) { return select(call, deadline); });
    }
    case __NR_epoll_create:
      return call.integer(0) > 0 ? add_descriptor(new Epoll, false) : -EINVAL;
    case __NR_epoll_create1:
      return (call.integer(0) & ~EPOLL_CLOEXEC) == 0 ? add_descriptor(new Epoll, call.integer(0) != 0)
                                                     : -EINVAL;
    case __NR_epoll_ctl:
      return change_epoll(call.integer(0), call.integer(1), call.integer(2), call[3]);
    case __NR_epoll_wait:
      return await_epoll(call, deadline_after_ms(call.integer(3)));
    case __NR_epoll_pwait:
      return with_timespec(0, false, call[4], call[5], [&](u64 /*never*/) {
        return await_epoll(call, deadline_after_ms(call.integer(3)));
      });
    case __NR_epoll_pwait2:
      return with_timespec(call[3], false, call[4], call[5],
                           [&](u64 deadline) { return await_epoll(call, deadline); });
    default:
      return std::nullopt;
  }
}

}  // namespace farseal::kernel
