// What AF_UNIX's sockets send each other. All of this needs the kernel lock.
#pragma once

#include "unikernel/net/ancillary.h"
#include "unikernel/net/byte_queue.h"

namespace farseal::kernel {

// A datagram, or a stretch of a stream with one sender and no files but at its start.
struct LocalMessage : OnHeap {
  ByteQueue bytes;
  PassedFiles files;
  ucred credentials{};
  SocketAddress sender;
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
