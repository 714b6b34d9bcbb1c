#include "unikernel/files/epoll.h"

namespace farseal::kernel {
namespace {

constexpr int deepest_nesting = 4;  // as on Linux

// How many epolls stand above a file, one watching the next.
int height_of(const File& file) {  // NOLINT(misc-no-recursion): the nesting is bounded
  int height = 0;
  for (const Watcher& watcher : file.watchers) {
    if (const Epoll* above = watcher.owner()) height = std::max(height, 1 + height_of(*above));
  }
  return height;
}

}  // namespace

Epoll::~Epoll() {
  for (Interest& interest : interests_) forget(interest);
}

i64 Epoll::change(int operation, int descriptor, File& file, epoll_event event) {
  if (&file == this) return -EINVAL;
  if (operation < EPOLL_CTL_ADD || operation > EPOLL_CTL_MOD) return -EINVAL;
  constexpr u32 with_exclusive =
      EPOLLIN | EPOLLOUT | always_reported | EPOLLWAKEUP | EPOLLET | EPOLLEXCLUSIVE;
  // Linux may wake more than one of the exclusive waiters, and here all are woken.
  if ((event.events & EPOLLEXCLUSIVE) != 0 &&
      (operation == EPOLL_CTL_MOD || file.kind == Kind::epoll || (event.events & ~with_exclusive) != 0))
    return -EINVAL;
  auto* interest = static_cast<Interest*>(file.watchers.find([&](const Watcher& watcher) {
    return watcher.owner() == this && static_cast<const Interest&>(watcher).descriptor == descriptor;
  }));
  if (operation == EPOLL_CTL_ADD) {
    if (interest != nullptr) return -EEXIST;
    if (file.kind == Kind::epoll && static_cast<Epoll&>(file).leads_to(*this, height_of(*this) + 1))
      return -ELOOP;
    interest = new Interest(*this, file, descriptor);
    if (interest == nullptr) return -ENOMEM;
    interests_.push_back(*interest);
    file.watchers.push_back(*interest);
  } else if (interest == nullptr) {
    return -ENOENT;
  } else if (operation == EPOLL_CTL_DEL) {
    forget(*interest);
    return 0;
  } else if ((interest->wanted & EPOLLEXCLUSIVE) != 0) {
    return -EINVAL;
  }
  interest->wanted = event.events | always_reported;
  interest->data = event.data.u64;
  interest->notice(file.events());
  return 0;
}

size_t Epoll::collect(std::span<epoll_event> found) {
  size_t count = 0;
  for (size_t left = suspects_.size(); left > 0 && count < found.size(); --left) {
    Interest& interest = *suspects_.pop_front();
    const u32 ready = interest.ready_events();
    if (ready == 0) continue;
    found[count++] = {ready, {.u64 = interest.data}};
    if ((interest.wanted & EPOLLONESHOT) != 0) interest.wanted = 0;
    if (interest.wanted != 0 && (interest.wanted & EPOLLET) == 0) suspects_.push_back(interest);
  }
  return count;
}

u32 Epoll::events() {
  return suspects_.find([](const Interest& interest) { return interest.ready_events() != 0; }) != nullptr
             ? readable
             : 0;
}

void Epoll::Interest::notice(u32 happened) {
  if ((happened & wanted) == 0) return;
  if (!in_suspects.is_listed) epoll.suspects_.push_back(*this);
  notify(epoll.watchers, readable);
}

void Epoll::forget(Interest& interest) {
  interest.file.watchers.remove(interest);
  interests_.remove(interest);
  suspects_.remove(interest);
  delete &interest;
}

bool Epoll::leads_to(const Epoll& other, int depth) const {  // NOLINT(misc-no-recursion): bounded too
  if (this == &other || depth > deepest_nesting) return true;
  for (const Interest& interest : interests_) {
    if (interest.file.kind == Kind::epoll && static_cast<Epoll&>(interest.file).leads_to(other, depth + 1))
      return true;
  }
  return false;
}

}  // namespace farseal::kernel
