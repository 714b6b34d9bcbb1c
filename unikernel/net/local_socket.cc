// AF_UNIX: pairs of any style, and streams with names. No descriptors pass through them.
#include <sys/un.h>

#include "unikernel/files/paths.h"
#include "unikernel/files/pipe.h"
#include "unikernel/net/socket.h"
#include "unikernel/support/views.h"

namespace farseal::kernel {
namespace {

constexpr u32 name_offset = offsetof(sockaddr_un, sun_path);
constexpr SocketAddress unnamed{{AF_UNIX}, name_offset};

// An abstract one keeps its leading zero byte. Empty if the address is no good.
std::string_view name_in(const SocketAddress& address) {
  if (address.size <= name_offset || address.size > sizeof(sockaddr_un) ||
      load<sa_family_t>(address.bytes.data()) != AF_UNIX)
    return {};
  std::string_view name(reinterpret_cast<const char*>(&address.bytes[name_offset]),
                        address.size - name_offset);
  return name[0] == '\0' ? name : take_until(name, '\0');
}

class LocalSocket final : public Socket {
 public:
  explicit LocalSocket(int socket_style) : Socket(AF_UNIX, socket_style) {}
  ~LocalSocket() override;

  bool join(LocalSocket& other);
  i64 bind(const SocketAddress& address) override;
  i64 connect(const SocketAddress& address) override;
  i64 listen(u32 backlog) override;
  i64 accept(Ref<Socket>& accepted) override;
  i64 shut_down(bool reading, bool writing) override;
  u32 events() override;

  i64 read(Transfer& transfer) override { return incoming_ ? incoming_->read(transfer) : -ENOTCONN; }
  i64 write(Transfer& transfer) override {
    if (transfer.peer.size != 0) return outgoing_ ? -EISCONN : -EOPNOTSUPP;
    return outgoing_ ? outgoing_->write(transfer) : -ENOTCONN;
  }
  SocketAddress own_name() override { return name_; }
  bool is_connected() const override { return static_cast<bool>(incoming_); }
  SocketAddress last_peer_name() override { return peer_name_; }
  bool is_listening() const override { return is_listening_; }
  int buffer_bytes() const override { return Pipe::capacity; }
  std::optional<u64> unread_bytes() override { return incoming_ ? incoming_->unread_bytes() : 0; }

  Link<LocalSocket> link;  // among those that are bound, or in a backlog

 private:
  static LocalSocket* find_bound(std::string_view name, const Inode* inode);

  Ref<Pipe> incoming_;
  Ref<Pipe> outgoing_;
  SocketAddress name_ = unnamed;
  SocketAddress peer_name_ = unnamed;
  Ref<Inode> named_inode_;
  bool is_listening_ = false;
  List<LocalSocket, &LocalSocket::link> backlog_;  // each is retained
};

constinit List<LocalSocket> bound;

LocalSocket::~LocalSocket() {
  bound.remove(*this);
  while (LocalSocket* waiting = backlog_.pop_front()) waiting->release();
  if (incoming_) incoming_->close_reader();
  if (outgoing_) outgoing_->close_writer();
}

LocalSocket* LocalSocket::find_bound(std::string_view name, const Inode* inode) {
  return bound.find([&](const LocalSocket& each) {
    return each.named_inode_.get() == inode && (inode != nullptr || name_in(each.name_) == name);
  });
}

bool LocalSocket::join(LocalSocket& other) {
  const Ref<Pipe> there = new Pipe(style != SOCK_STREAM);
  const Ref<Pipe> back = new Pipe(style != SOCK_STREAM);
  if (!there || !back) return false;
  there->join(other, *this);
  back->join(*this, other);
  outgoing_ = other.incoming_ = there;
  incoming_ = other.outgoing_ = back;
  peer_name_ = other.name_;
  other.peer_name_ = name_;
  return true;
}

i64 LocalSocket::bind(const SocketAddress& address) {
  const std::string_view name = name_in(address);
  if (style == SOCK_DGRAM) return -EOPNOTSUPP;
  if (name.empty() || name_.size != unnamed.size) return -EINVAL;
  if (name[0] != '\0') {
    Walk walk;
    if (const i64 error = walk.find_place(AT_FDCWD, name)) return error;
    const i64 error = walk.create(new Inode(S_IFSOCK | (0777 & ~creation_mask())));
    if (error != 0) return error == -EEXIST ? -EADDRINUSE : error;
    named_inode_ = walk.found;
  } else if (find_bound(name, nullptr) != nullptr) {
    return -EADDRINUSE;
  }
  std::ranges::copy(name, &name_.bytes[name_offset]);
  name_.size = name_offset + name.size() + (named_inode_ ? 1 : 0);
  bound.push_back(*this);
  return 0;
}

i64 LocalSocket::connect(const SocketAddress& address) {
  const std::string_view name = name_in(address);
  if (name.empty() || is_listening_) return -EINVAL;
  if (incoming_) return -EISCONN;
  Walk walk;
  if (const i64 error = name[0] != '\0' ? walk.find(AT_FDCWD, name) : 0) return error;
  LocalSocket* listener = find_bound(name, walk.found.get());
  if (listener == nullptr || !listener->is_listening_) return -ECONNREFUSED;
  if (listener->style != style) return -EPROTOTYPE;
  const Ref<LocalSocket> served = new LocalSocket(style);
  if (served) served->name_ = listener->name_;
  if (!served || !join(*served)) return -ENOBUFS;
  served->retain();
  listener->backlog_.push_back(*served);
  notify(listener->watchers, readable);
  return 0;
}

i64 LocalSocket::listen(u32 /*backlog*/) {
  if (!link.is_listed || incoming_) return -EINVAL;
  is_listening_ = true;
  return 0;
}

i64 LocalSocket::accept(Ref<Socket>& accepted) {
  if (!is_listening_) return -EINVAL;
  if (backlog_.empty()) return -EAGAIN;
  accepted = backlog_.pop_front();
  accepted->release();
  return 0;
}

i64 LocalSocket::shut_down(bool reading, bool writing) {
  if (!incoming_ && !is_listening_) return -ENOTCONN;
  if (reading) is_listening_ = false;
  if (reading && incoming_) incoming_->close_reader();
  if (writing && outgoing_) outgoing_->close_writer();
  notify(watchers, events());
  return 0;
}

u32 LocalSocket::events() {
  if (is_listening_) return backlog_.empty() ? 0 : readable;
  if (!incoming_) return writable | POLLHUP;
  const bool nothing_more_comes = !incoming_->has_reader() || !incoming_->has_writer();
  const bool nothing_more_goes = !outgoing_->has_reader() || !outgoing_->has_writer();
  return (nothing_more_comes      ? readable | POLLRDHUP
          : incoming_->is_empty() ? 0
                                  : readable) |
         (nothing_more_goes || outgoing_->has_room() ? writable : 0) |
         (nothing_more_comes && nothing_more_goes ? POLLHUP : 0);
}

}  // namespace

Ref<Socket> create_local_socket(int style) { return new LocalSocket(style); }

bool join_local_sockets(Socket& first, Socket& second) {
  return static_cast<LocalSocket&>(first).join(static_cast<LocalSocket&>(second));
}

}  // namespace farseal::kernel
