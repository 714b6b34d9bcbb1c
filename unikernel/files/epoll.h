#pragma once

#include <sys/epoll.h>

#include "unikernel/files/file.h"

namespace farseal::kernel {

class Epoll final : public File {
 public:
  Epoll() : File(O_RDWR, Kind::epoll) {}
  ~Epoll() override;

  // epoll_ctl().
  i64 change(int operation, int descriptor, File& file, epoll_event event);
  // Returns how many events it found. It does not wait for anything.
  size_t collect(std::span<epoll_event> found);
  size_t most_events() const { return suspects_.size(); }
  u32 events() override;

 private:
  // It lasts until the file's last close, whatever becomes of the descriptor.
  struct Interest final : Watcher, OnHeap {
    Interest(Epoll& parent, File& watched, int number) : epoll(parent), file(watched), descriptor(number) {}

    void notice(u32 happened) override;
    void lose_file() override { epoll.forget(*this); }
    const Epoll* owner() const override { return &epoll; }
    u32 ready_events() const { return file.events() & wanted; }

    Epoll& epoll;
    File& file;
    int descriptor;
    u32 wanted = 0;  // with the flags; 0 after its one shot
    u64 data = 0;
    Link<Interest> in_all;
    Link<Interest> in_suspects;
  };

  void forget(Interest& interest);
  // Whether it watches `other`, or nests too deeply to tell.
  bool leads_to(const Epoll& other, int depth) const;

  List<Interest, &Interest::in_all> interests_;
  List<Interest, &Interest::in_suspects> suspects_;  // those that may be ready
};

}  // namespace farseal::kernel
