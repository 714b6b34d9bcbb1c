#include "cli/native/share_server.h"

#include <fcntl.h>
#include <sys/epoll.h>

#include <algorithm>
#include <climits>
#include <fstream>

#include "base/posix/log.h"
#include "base/posix/threads.h"

namespace farseal::cli {
namespace {

using State = launch::ShareCall::State;

// umask() cannot tell it without changing it, under the other threads' feet.
u32 read_creation_mask() {
  std::ifstream status("/proc/self/status");
  u32 mask = 0;
  for (std::string word; status >> word;) {
    if (word == "Umask:" && status >> std::oct >> mask) return mask;
  }
  posix::fail("--share needs /proc");
}

// Tells the guest what it needs before its first call.
ShareOperations announce(launch::ShareChannel& channel, std::vector<Share> shares) {
  if (shares.size() > launch::ShareChannel::most_shares)
    posix::fail("a guest can have ", launch::ShareChannel::most_shares, " shares at most");
  const u32 mask = read_creation_mask();
  channel.share_count = shares.size();
  for (size_t index = 0; index < shares.size(); ++index)
    channel.read_only_shares |= u64{shares[index].is_read_only} << index;
  channel.user = geteuid();
  channel.group = getegid();
  channel.creation_mask = mask;
  return {std::move(shares), mask};
}

}  // namespace

Share open_share(const char* folder, const char* place, bool is_read_only) {
  posix::Descriptor top(posix::checked(open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC), "share ", folder));
  if (!holds_plain_files(top.get()))
    posix::fail("cannot share ", folder, ": its files are the kernel's, and reach outside it");
  if (std::strlen(place) >= PATH_MAX) posix::fail("cannot share ", folder, ": its place is too long");
  return {std::move(top), place, is_read_only};
}

ShareServer::ShareServer(launch::ShareChannel& channel, const posix::Flag& doorbell,
                         std::span<const u8> guest_ram, std::vector<Share> shares)
    : channel_(channel),
      doorbell_(doorbell),
      guest_ram_(guest_ram),
      operations_(announce(channel, std::move(shares))),
      events_(posix::checked(epoll_create1(EPOLL_CLOEXEC), "create an epoll descriptor")) {
  // Each ring wakes one thread, and closing wakes all.
  for (const auto& [flag, events] :
       {std::pair<const posix::Flag*, u32>{&doorbell_, EPOLLIN | EPOLLET}, {&closing_, EPOLLIN}}) {
    epoll_event event{events, {.fd = flag->descriptor()}};
    posix::checked(epoll_ctl(events_.get(), EPOLL_CTL_ADD, flag->descriptor(), &event), "watch a doorbell");
  }
  threads_.reserve(channel.calls.size());
  try {
    while (threads_.size() < channel.calls.size())
      threads_.push_back(posix::start_quiet_thread("farseal-share", [this] { serve(); }));
  } catch (...) {
    stop();
    throw;
  }
}

ShareServer::~ShareServer() {
  stop();
  write_what_is_left();
}

void ShareServer::write_what_is_left() {
  using launch::UnwrittenPage;
  const u64 start = channel_.unwritten_table;
  const u64 count = channel_.unwritten_count;
  if (start % alignof(UnwrittenPage) != 0 || start > guest_ram_.size() ||
      count > (guest_ram_.size() - start) / sizeof(UnwrittenPage))
    return;
  const ShareOperations::Data data = channel_.calls[0].data;
  i64 error = 0;
  for (const UnwrittenPage& page :
       std::span(reinterpret_cast<const UnwrittenPage*>(guest_ram_.data() + start), count)) {
    const std::array<u64, 2> frames = page.frames;
    const auto is_in_ram = [&](u64 frame) { return fits_within(frame, page_bytes, guest_ram_.size()); };
    if (page.is_in_use == 0 || !std::ranges::all_of(frames, is_in_ram)) continue;
    std::ranges::copy(guest_ram_.subspan(frames[0], page_bytes), data.begin());
    std::ranges::copy(guest_ram_.subspan(frames[1], page_bytes), data.begin() + page_bytes);
    launch::ShareRequest request{};
    request.operation = launch::ShareOperation::write_back;
    request.handle = page.handle;
    request.offset = page.offset;
    request.length = 2 * page_bytes;
    error = std::min(error, operations_.serve(request, data).result);
  }
  if (error != 0)
    posix::log("some stores to the mappings of shared files are lost: ",
               std::strerror(static_cast<int>(-error)));
}

void ShareServer::stop() {
  closing_.raise();
  for (std::thread& thread : threads_) thread.join();
}

void ShareServer::serve() {
  const auto is_posted = [](const launch::ShareCall& call) { return call.state == State::posted; };
  const auto take = [&](launch::ShareCall& call) {
    State expected = State::posted;
    return is_posted(call) && call.state.compare_exchange_strong(expected, State::taken);
  };
  while (true) {
    epoll_event event{};
    if (epoll_wait(events_.get(), &event, 1, -1) != 1) continue;
    if (event.data.fd == closing_.descriptor()) return;
    auto* const call = std::ranges::find_if(channel_.calls, take);
    if (call == channel_.calls.end()) continue;
    if (std::ranges::any_of(channel_.calls, is_posted))
      doorbell_.raise();  // rings that come together count once
    const launch::ShareRequest request = call->request;
    std::atomic_signal_fence(
        std::memory_order_seq_cst);  // so that the compiler never reads the original again
    call->reply = operations_.serve(request, call->data);
    call->state.store(State::served, std::memory_order_release);
  }
}

}  // namespace farseal::cli
