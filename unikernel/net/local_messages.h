// What AF_UNIX's sockets send each other. All of this needs the kernel lock.
#pragma once

#include <sys/un.h>

#include "unikernel/net/ancillary.h"
#include "unikernel/net/byte_queue.h"

namespace farseal::kernel {

// What a socket's peers and messages know of it, which outlasts it.
struct LocalIdentity final : Counted {
  bool has_name() const { return name.size > offsetof(sockaddr_un, sun_path); }
  // So many of the bytes that it has sent are no longer waiting.
  void refund(size_t bytes);

  Socket* socket = nullptr;
  SocketAddress name{{AF_UNIX}, offsetof(sockaddr_un, sun_path)};
  size_t charged_bytes = 0;
  bool is_starved = false;  // of RAM, until a refund
};

// A datagram, or a stretch of a stream with one sender and no files but at its start.
struct LocalMessage : OnHeap {
  ~LocalMessage() {
    if (sender) sender->refund(bytes.size() + sizeof(LocalMessage));
  }

  ByteQueue bytes;
  PassedFiles files;
  ucred credentials{};
  Ref<LocalIdentity> sender;  // once it has been charged
  Link<LocalMessage> link;
};

// Deletes it. Its files may be sockets that hold others, to any depth, so this does not recurse.
void discard(LocalMessage* message);

// A socket that can be passed in a message, and so in the end in one that it holds itself. Counting
// references cannot free such a cycle.
class MessageHolder : public Socket {
 public:
  using Socket::Socket;
  ~MessageHolder() override;

  // Call for each message that is sent.
  static void note_passing(const PassedFiles& files);
  // Frees the sockets that only messages hold which nobody can receive.
  static void collect_cycles();

  Link<MessageHolder> in_passed;  // from when it is first sent
  Link<MessageHolder> in_reached;

 protected:
  using Visit = void (*)(const LocalMessage& message);
  virtual void for_each_message(Visit visit) const = 0;
  // Moves them all to the list.
  virtual void give_up_messages(List<LocalMessage>& messages) = 0;

 private:
  template <void (*Action)(MessageHolder&)>
  static void for_each_holder_in(const LocalMessage& message);
  static void discount(MessageHolder& holder);
  static void reach(MessageHolder& holder);

  u32 outside_references_ = 0;
};

}  // namespace farseal::kernel
