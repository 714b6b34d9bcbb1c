// AF_UNIX. local_socket.cc names and connects the sockets, and local_transfers.cc moves their messages.
#pragma once

#include "unikernel/files/inode.h"
#include "unikernel/net/local_messages.h"

namespace farseal::kernel {

class LocalSocket final : public MessageHolder {
 public:
  // Null if the kernel's RAM is short.
  static Ref<LocalSocket> create(int style);
  ~LocalSocket() override;

  void join(LocalSocket& other);
  i64 bind(const SocketAddress& address) override;
  i64 connect(const SocketAddress& address) override;
  i64 listen(u32 backlog) override;
  i64 accept(Ref<Socket>& accepted) override;
  i64 shut_down(bool reading, bool writing) override;
  i64 read(Transfer& transfer) override;
  i64 write(Transfer& transfer) override;
  u32 events() override;

  SocketAddress own_name() override { return own_->name; }
  bool is_connected() const override { return static_cast<bool>(peer_); }
  SocketAddress last_peer_name() override { return peer_->name; }
  ucred peer_credentials() const override { return peer_credentials_.value_or(Socket::peer_credentials()); }
  bool is_listening() const override { return is_listening_; }
  int take_error() override { return std::exchange(error_, 0); }
  void keep_error(int error) override {
    error_ = error;
    notify(watchers, POLLERR);
  }
  std::optional<u64> unread_bytes() override;
  u64 unsent_bytes() override { return own_->charged_bytes; }

  Link<LocalSocket> link;  // among those that are bound, or in a backlog
  Link<LocalSocket> in_waiting;

 private:
  LocalSocket(int socket_style, const Ref<LocalIdentity>& identity)
      : MessageHolder(AF_UNIX, socket_style, 0), own_(identity) {}

  // Null if it has none, or that has been closed.
  LocalSocket* peer() const { return peer_ ? static_cast<LocalSocket*>(peer_->socket) : nullptr; }
  // Each style has abstract names of its own.
  LocalSocket* find_bound(std::string_view name, const Inode* inode) const;
  i64 find_target(const SocketAddress& address, LocalSocket*& target) const;
  // False if it is in use.
  bool take_name(std::string_view name);
  void bind_to_any_name();
  i64 connect_datagrams(const SocketAddress& address);
  // The target's queue or backlog is full, and our watchers are to hear when it has room.
  void wait_for_room(LocalSocket& target);
  void tell_of_room();

  size_t capacity() const;
  size_t room() const;
  // Only datagrams from others than its own peer are counted.
  bool is_full_for(const LocalSocket& sender) const;
  i64 choose_target(const Transfer& transfer, LocalSocket*& target);
  i64 send_message(Transfer& transfer);
  void enqueue(LocalMessage& message);
  void hand_over(LocalMessage& message, Transfer& transfer);
  void consume(LocalMessage& message, size_t bytes);
  i64 read_stream(Transfer& transfer);
  void for_each_message(Visit visit) const override;
  void give_up_messages(List<LocalMessage>& messages) override;

  Ref<LocalIdentity> own_;
  Ref<LocalIdentity> peer_;
  std::optional<ucred> peer_credentials_;
  Ref<Inode> named_inode_;
  List<LocalSocket, &LocalSocket::link> backlog_;  // each is retained
  u32 most_in_backlog_ = 0;
  List<LocalMessage> messages_;
  size_t queued_bytes_ = 0;
  Turnstile reading_;
  Turnstile writing_;
  int error_ = 0;
  bool is_listening_ = false;
  bool is_awaited_ = false;  // by one of those that wait for room
  bool reads_no_more_ = false;
  bool writes_no_more_ = false;
};

}  // namespace farseal::kernel
