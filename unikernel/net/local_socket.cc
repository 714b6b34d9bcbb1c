#include "unikernel/net/local_socket.h"

#include "unikernel/files/paths.h"
#include "unikernel/files/permissions.h"
#include "unikernel/support/views.h"

namespace farseal::kernel {
namespace {

constexpr u32 name_offset = offsetof(sockaddr_un, sun_path);

constinit List<LocalSocket> bound;
constinit List<LocalSocket, &LocalSocket::in_waiting> waiting_for_room;

// An abstract one keeps its leading zero byte. Empty if the address is no good.
std::string_view name_in(const SocketAddress& address) {
  if (address.size <= name_offset || address.size > sizeof(sockaddr_un) || family_of(address) != AF_UNIX)
    return {};
  std::string_view name(reinterpret_cast<const char*>(&address.bytes[name_offset]),
                        address.size - name_offset);
  return name[0] == '\0' ? name : take_until(name, '\0');
}

}  // namespace

Ref<LocalSocket> LocalSocket::create(int style) {
  const Ref<LocalIdentity> identity = new LocalIdentity;
  if (identity) identity->socket = new LocalSocket(style, identity);
  return identity ? static_cast<LocalSocket*>(identity->socket) : nullptr;
}

LocalSocket::~LocalSocket() {
  own_->socket = nullptr;
  bound.remove(*this);
  waiting_for_room.remove(*this);
  if (LocalSocket* other = peer(); other != nullptr && style != SOCK_DGRAM) {
    if (!messages_.empty()) other->error_ = ECONNRESET;
    other->reads_no_more_ = other->writes_no_more_ = true;
    notify(other->watchers, other->events());
  }
  tell_of_room();
  while (LocalSocket* unaccepted = backlog_.pop_front()) {
    if (LocalSocket* caller = unaccepted->peer()) caller->error_ = ECONNRESET;
    unaccepted->release();
  }
  while (!messages_.empty()) discard(messages_.pop_front());
}

LocalSocket* LocalSocket::find_bound(std::string_view name, const Inode* inode) const {
  return bound.find([&](const LocalSocket& each) {
    return each.named_inode_.get() == inode &&
           (inode != nullptr || (each.style == style && name_in(each.own_->name) == name));
  });
}

i64 LocalSocket::find_target(const SocketAddress& address, LocalSocket*& target) const {
  const std::string_view name = name_in(address);
  if (name.empty()) return -EINVAL;
  Walk walk;
  if (const i64 error = name[0] != '\0' ? walk.find(AT_FDCWD, name) : 0) return error;
  if (walk.found && !may_access(*walk.found, W_OK)) return -EACCES;
  target = find_bound(name, walk.found.get());
  return target == nullptr ? -ECONNREFUSED : target->style != style ? -EPROTOTYPE : 0;
}

void LocalSocket::join(LocalSocket& other) {
  peer_ = other.own_;
  other.peer_ = own_;
  peer_credentials_ = other.peer_credentials_ = own_credentials(true);
}

void LocalSocket::bind_to_any_name() {
  static u32 last;
  while (!own_->has_name()) {
    sockaddr_un wanted{AF_UNIX, {}};
    ++last;
    for (int digit = 0; digit < 5; ++digit)
      wanted.sun_path[5 - digit] = "0123456789abcdef"[last >> 4 * digit & 15];
    SocketAddress address = as_socket_address(wanted);
    address.size = name_offset + 6;
    take_name(name_in(address));
  }
}

bool LocalSocket::take_name(std::string_view name) {
  if (!named_inode_ && find_bound(name, nullptr) != nullptr) return false;
  std::ranges::copy(name, &own_->name.bytes[name_offset]);
  own_->name.size = name_offset + name.size() + (named_inode_ ? 1 : 0);
  bound.push_back(*this);
  return true;
}

i64 LocalSocket::bind(const SocketAddress& address) {
  if (address.size == name_offset && family_of(address) == AF_UNIX) {
    bind_to_any_name();
    return 0;
  }
  const std::string_view name = name_in(address);
  if (name.empty() || own_->has_name()) return -EINVAL;
  if (name[0] != '\0') {
    Walk walk;
    if (const i64 error = walk.find_place(AT_FDCWD, name)) return error;
    const i64 error = walk.create(new Inode(S_IFSOCK | (0777 & ~creation_mask())));
    if (error != 0) return error == -EEXIST ? -EADDRINUSE : error;
    if (own_->has_name()) return -EINVAL;  // a shared folder can make the walk wait
    named_inode_ = walk.found;
  }
  return take_name(name) ? 0 : -EADDRINUSE;
}

i64 LocalSocket::connect_datagrams(const SocketAddress& address) {
  LocalSocket* target = nullptr;
  if (const i64 error = family_of(address) != AF_UNSPEC ? find_target(address, target) : 0) return error;
  if (target != nullptr && target->peer_ && target->peer() != this) return -EPERM;
  peer_ = target != nullptr ? target->own_ : nullptr;
  notify(watchers, events() & writable);
  return 0;
}

i64 LocalSocket::connect(const SocketAddress& address) {
  if (options.pass_credentials != 0) bind_to_any_name();
  if (style == SOCK_DGRAM) return connect_datagrams(address);
  LocalSocket* listener = nullptr;
  if (const i64 error = find_target(address, listener)) return error;
  if (!listener->is_listening_ || listener->reads_no_more_) return -ECONNREFUSED;
  if (listener->backlog_.size() > listener->most_in_backlog_) {
    wait_for_room(*listener);
    return -EAGAIN;
  }
  if (peer_ || is_listening_) return peer_ ? -EISCONN : -EINVAL;
  const Ref<LocalSocket> served = create(style);
  if (!served) return -ENOBUFS;
  served->own_->name = listener->own_->name;
  served->options.pass_credentials = listener->options.pass_credentials;
  join(*served);
  peer_credentials_ = listener->peer_credentials_;
  served->retain();
  listener->backlog_.push_back(*served);
  notify(listener->watchers, readable);
  notify(watchers, writable);
  return 0;
}

i64 LocalSocket::listen(u32 backlog) {
  if (style == SOCK_DGRAM) return -EOPNOTSUPP;
  if (!own_->has_name() || peer_) return -EINVAL;
  is_listening_ = true;
  most_in_backlog_ = backlog;
  peer_credentials_ = own_credentials(true);
  tell_of_room();
  return 0;
}

i64 LocalSocket::accept(Ref<Socket>& accepted) {
  if (style == SOCK_DGRAM) return -EOPNOTSUPP;
  if (!is_listening_) return -EINVAL;
  if (backlog_.empty()) return reads_no_more_ && (flags & O_NONBLOCK) == 0 ? -EINVAL : -EAGAIN;
  accepted = backlog_.pop_front();
  accepted->release();
  tell_of_room();
  return 0;
}

i64 LocalSocket::shut_down(bool reading, bool writing) {
  reads_no_more_ |= reading;
  writes_no_more_ |= writing;
  notify(watchers, events() | (writing ? writable : 0));  // a writer that waits for room must fail
  tell_of_room();
  if (LocalSocket* other = peer(); other != nullptr && style != SOCK_DGRAM) {
    other->reads_no_more_ |= writing;
    other->writes_no_more_ |= reading;
    notify(other->watchers, other->events() | (reading ? writable : 0));
  }
  return 0;
}

void LocalSocket::wait_for_room(LocalSocket& target) {
  target.is_awaited_ = true;
  if (!in_waiting.is_listed) waiting_for_room.push_back(*this);
}

// All that wait for any socket look again, since one sender may wait for several.
void LocalSocket::tell_of_room() {
  if (!std::exchange(is_awaited_, false)) return;
  while (LocalSocket* socket = waiting_for_room.pop_front()) notify(socket->watchers, writable);
}

Ref<Socket> create_local_socket(int style) { return LocalSocket::create(style).get(); }

void join_local_sockets(Socket& first, Socket& second) {
  static_cast<LocalSocket&>(first).join(static_cast<LocalSocket&>(second));
}

}  // namespace farseal::kernel
