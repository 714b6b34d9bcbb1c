#include "unikernel/files/inotify.h"

#include <sys/inotify.h>

#include <climits>

#include "unikernel/files/descriptors.h"
#include "unikernel/files/event_files.h"
#include "unikernel/support/views.h"

namespace farseal::kernel {
namespace {

constexpr u32 kept_flags = IN_ALL_EVENTS | IN_ONESHOT | IN_EXCL_UNLINK;
constexpr u32 known_flags = kept_flags | IN_UNMOUNT | IN_Q_OVERFLOW | IN_IGNORED | IN_ONLYDIR |
                            IN_DONT_FOLLOW | IN_MASK_ADD | IN_MASK_CREATE | IN_ISDIR;

class Queue;

struct InodeWatch : OnHeap {
  Queue& queue;
  Ref<Inode> inode;
  int id;
  u32 mask;
  Link<InodeWatch> link;
  Link<InodeWatch> in_bucket;
};

using Bucket = List<InodeWatch, &InodeWatch::in_bucket>;

constinit std::array<Bucket, 1024> buckets;
u32 watch_count;

Bucket& bucket_of(const Inode& inode) { return buckets[hash_of(inode) % buckets.size()]; }

// struct inotify_event, without its name.
struct Header {
  int watch;
  u32 mask;
  u32 cookie;
  u32 name_bytes;
};

struct Record : OnHeap {
  size_t bytes() const { return sizeof(header) + header.name_bytes; }

  Header header;
  Buffer name;
  Link<Record> link;
};

class Queue final : public EventFile {
 public:
  explicit Queue(int open_flags);
  ~Queue() override;

  i64 read(Transfer& transfer) override;
  u32 events() override { return records_.empty() ? 0 : readable; }
  std::optional<u64> unread_bytes() override { return held_bytes_; }

  i64 watch(Inode& inode, u32 mask);
  void end_watch(InodeWatch& watch);
  void post(int watch, const InotifyEvent& event);
  void overflow();

  List<InodeWatch> watches;
  Link<Queue> link;

 private:
  void push(Record& record);
  void pop();
  void forget(InodeWatch& watch);

  List<Record> records_;
  Record overflow_{{}, {-1, IN_Q_OVERFLOW, 0, 0}, {}, {}};  // which needs no memory when there is none
  size_t held_bytes_ = 0;
  int last_id_ = 0;
};

constinit List<Queue> queues;

Queue* as_queue(const File* file) {
  return queues.find([=](const Queue& queue) { return &queue == file; });
}

Queue::Queue(int open_flags) : EventFile(open_flags) { queues.push_back(*this); }

Queue::~Queue() {
  queues.remove(*this);
  while (!watches.empty()) forget(*watches.front());
  while (!records_.empty()) pop();
}

void Queue::push(Record& record) {
  records_.push_back(record);
  held_bytes_ += record.bytes();
  notify(watchers, readable);
}

void Queue::pop() {
  const Record* record = records_.pop_front();
  held_bytes_ -= record->bytes();
  if (record != &overflow_) delete record;
}

void Queue::overflow() {
  if (!overflow_.link.is_listed) push(overflow_);
}

void Queue::post(int watch, const InotifyEvent& event) {
  if (records_.size() >= most_inotify_events) return overflow();
  const Record* last = records_.back();
  if (last != nullptr && last->header.watch == watch && last->header.mask == event.mask &&
      last->header.cookie == event.cookie && last->name.text() == event.name)
    return;
  const u32 name_bytes = event.name.empty() ? 0 : round_up(event.name.size() + 1, sizeof(Header));
  auto* record = new Record{{}, {watch, event.mask, event.cookie, name_bytes}, Buffer(event.name), {}};
  if (record != nullptr && !record->name.failed()) return push(*record);
  delete record;
  overflow();
}

i64 Queue::read(Transfer& transfer) {
  if (records_.empty()) return -EAGAIN;
  while (!records_.empty() && records_.front()->bytes() <= transfer.left()) {
    Record& record = *records_.front();
    std::array<u8, sizeof(Header) + NAME_MAX + 1> passing{};
    copy_bytes(record.name.bytes(), copy_bytes(bytes_of(record.header), passing.data()));
    const size_t bytes = record.bytes();
    pop();  // first, since giving may wait for a page
    if (!transfer.give(std::span(passing).first(bytes))) return -EFAULT;
  }
  return transfer.done() > 0 ? 0 : -EINVAL;
}

i64 Queue::watch(Inode& inode, u32 mask) {
  InodeWatch* watch = bucket_of(inode).find(
      [&](const InodeWatch& each) { return &each.queue == this && each.inode.get() == &inode; });
  if (watch != nullptr) {
    if ((mask & IN_MASK_CREATE) != 0) return -EEXIST;
    watch->mask = ((mask & IN_MASK_ADD) != 0 ? watch->mask : 0) | (mask & kept_flags);
    return watch->id;
  }
  if (watch_count == most_inotify_watches || last_id_ == INT_MAX) return -ENOSPC;
  watch = new InodeWatch{{}, *this, &inode, last_id_ + 1, mask & kept_flags, {}, {}};
  if (watch == nullptr) return -ENOMEM;
  watches.push_back(*watch);
  bucket_of(inode).push_back(*watch);
  ++watch_count;
  return ++last_id_;
}

void Queue::forget(InodeWatch& watch) {
  watches.remove(watch);
  bucket_of(*watch.inode).remove(watch);
  --watch_count;
  delete &watch;
}

void Queue::end_watch(InodeWatch& watch) {
  post(watch.id, {IN_IGNORED});
  forget(watch);
}

}  // namespace

bool is_anything_watched() { return watch_count > 0; }

void report_event(const Inode& watched, const InotifyEvent& event) {
  for (InodeWatch& watch : bucket_of(watched)) {
    if (watch.inode.get() != &watched || (watch.mask & event.mask & IN_ALL_EVENTS) == 0) continue;
    if (event.is_of_removed_name && (watch.mask & IN_EXCL_UNLINK) != 0) continue;
    watch.queue.post(watch.id, event);
    if ((watch.mask & IN_ONESHOT) != 0) watch.queue.end_watch(watch);
  }
}

void report_deletion(const Inode& watched) {
  report_event(watched, {IN_DELETE_SELF});
  for (InodeWatch& watch : bucket_of(watched)) {
    if (watch.inode.get() == &watched) watch.queue.end_watch(watch);
  }
}

void report_lost_events() {
  for (Queue& queue : queues) queue.overflow();
}

i64 open_inotify(int flags) {
  if ((flags & ~(IN_NONBLOCK | IN_CLOEXEC)) != 0) return -EINVAL;
  if (queues.size() == most_inotify_queues) return -EMFILE;
  return add_descriptor(new Queue(O_RDONLY | (flags & IN_NONBLOCK)), (flags & IN_CLOEXEC) != 0);
}

i64 check_watch(const File* queue, u32 mask) {
  if (mask == 0 || (mask & ~known_flags) != 0) return -EINVAL;
  if (queue == nullptr) return -EBADF;
  return as_queue(queue) == nullptr || (~mask & (IN_MASK_ADD | IN_MASK_CREATE)) == 0 ? -EINVAL : 0;
}

i64 add_watch(File& queue, Inode& inode, u32 mask) { return static_cast<Queue&>(queue).watch(inode, mask); }

i64 remove_watch(File* queue, int id) {
  if (queue == nullptr) return -EBADF;
  Queue* own = as_queue(queue);
  InodeWatch* watch =
      own != nullptr ? own->watches.find([=](const InodeWatch& each) { return each.id == id; }) : nullptr;
  if (watch == nullptr) return -EINVAL;
  own->end_watch(*watch);
  return 0;
}

}  // namespace farseal::kernel
