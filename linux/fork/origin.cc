#include "linux/fork/origin.h"

#include <sys/socket.h>
#include <sys/stat.h>

#include <cstring>

namespace farseal::linux_host {
namespace {

template <typename Byte>
bool transfer_all(i64 call, int socket, std::span<Byte> bytes) {
  while (!bytes.empty()) {
    const i64 moved = posix::raw_syscall(call, socket, bytes.data(), bytes.size(), MSG_NOSIGNAL, nullptr, 0);
    if (moved <= 0 && moved != -EINTR) return false;
    bytes = bytes.subspan(std::max<i64>(moved, 0));
  }
  return true;
}

ino_t inode_of(int descriptor) {
  struct stat status {};
  return fstat(descriptor, &status) == 0 ? status.st_ino : 0;
}

}  // namespace

bool send_all(int socket, std::span<const u8> bytes) { return transfer_all(SYS_sendto, socket, bytes); }
bool receive_all(int socket, std::span<u8> bytes) { return transfer_all(SYS_recvfrom, socket, bytes); }

Origin::Origin(posix::Descriptor socket, const Origin* earlier)
    : socket_(std::move(socket)),
      socket_inode_(inode_of(socket_.get())),
      cache_(most_pages_per_request * page_bytes) {
  if (earlier != nullptr) emptied_ = earlier->emptied_;
}

void Origin::read(PageNumber page, u8* contents) {
  if (!cached_.contains(page))
    ask_for({page, page + (page == cached_.end ? std::min(2 * cached_.pages(), most_pages_per_request) : 1)});
  std::memcpy(contents, &cache_[(page - cached_.first) * page_bytes], page_bytes);
}

void Origin::ask_for(PageRange range) {
  if (inode_of(descriptor()) != socket_inode_)
    stop_program(
        Text("cannot ask the parent for a far page, since the program has closed Farseal's descriptors"));
  if (!send_all(descriptor(), {reinterpret_cast<const u8*>(&range), sizeof(range)}) ||
      !receive_all(descriptor(), std::span(cache_).first(range.bytes()))) {
    stop_program(Text("the far page at ", Hex{range.address()},
                      " was inherited by fork(), and the parent has since ended, closed its pager or handed "
                      "the region off"));
  }
  cached_ = range;
}

void Origin::note_emptied(PageRange range) {
  for (auto next = emptied_.lower_bound(range.first); next != emptied_.end() && next->second <= range.end;) {
    range = {std::min(range.first, next->second), std::max(range.end, next->first)};
    next = emptied_.erase(next);
  }
  emptied_[range.end] = range.first;
}

bool Origin::is_emptied(PageNumber page) const {
  const auto found = emptied_.upper_bound(page);
  return found != emptied_.end() && found->second <= page;
}

}  // namespace farseal::linux_host
