#include <poll.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "tests/programs/conformance/conformance.h"

namespace conformance {
namespace {

struct Event {
  int watch;
  uint32_t mask;
  const char* name = "";
};

class Queue {
 public:
  int watch(const char* path, uint32_t mask) const {
    const int id = inotify_add_watch(descriptor, path, mask);
    CHECK(id > 0);
    return id;
  }

  // Whether exactly these have happened since the last call.
  bool has(std::initializer_list<Event> expected) {
    alignas(inotify_event) char buffer[page];
    const ssize_t count = read(descriptor, buffer, sizeof(buffer));
    ssize_t offset = 0;
    for (const Event& wanted : expected) {
      const auto* event = reinterpret_cast<const inotify_event*>(buffer + offset);
      if (offset >= count || event->wd != wanted.watch || event->mask != wanted.mask ||
          strcmp(event->len > 0 ? event->name : "", wanted.name) != 0 || event->len % sizeof(*event) != 0)
        return false;
      if ((event->mask & IN_MOVED_FROM) != 0) cookie_from = event->cookie;
      if ((event->mask & IN_MOVED_TO) != 0) cookie_to = event->cookie;
      offset += static_cast<ssize_t>(sizeof(*event) + event->len);
    }
    return expected.size() > 0 ? offset == count : count == -1 && errno == EAGAIN;
  }

  const int descriptor = inotify_init1(IN_NONBLOCK);
  uint32_t cookie_from = 0;
  uint32_t cookie_to = 0;
};

BEHAVIOUR(inotify, the_life_of_a_file) {
  Queue queue;
  const int here = queue.watch(".", IN_ALL_EVENTS);
  const int file = create_file("a", "text");
  put(file, "again");
  CHECK(queue.has({{here, IN_CREATE, "a"}, {here, IN_OPEN, "a"}, {here, IN_MODIFY, "a"}}));
  const int own = queue.watch("a", IN_ALL_EVENTS);
  CHECK(close(file) == 0 && queue.has({{here, IN_CLOSE_WRITE, "a"}, {own, IN_CLOSE_WRITE}}));
  CHECK(chmod("a", 0644) == 0 && queue.has({{here, IN_ATTRIB, "a"}, {own, IN_ATTRIB}}));
  CHECK(truncate("a", 2) == 0 && queue.has({{here, IN_MODIFY, "a"}, {own, IN_MODIFY}}));
  CHECK(link("a", "b") == 0 && queue.has({{own, IN_ATTRIB}, {here, IN_CREATE, "b"}}));
  CHECK(unlink("a") == 0 && queue.has({{own, IN_ATTRIB}, {here, IN_DELETE, "a"}}));
  CHECK(unlink("b") == 0);
  CHECK(queue.has({{own, IN_ATTRIB}, {own, IN_DELETE_SELF}, {own, IN_IGNORED}, {here, IN_DELETE, "b"}}));
  CHECK_FAILS(inotify_rm_watch(queue.descriptor, own), EINVAL);
}

BEHAVIOUR(inotify, reading) {
  Queue queue;
  CHECK(close(create_file("a", "text")) == 0);
  const int own = queue.watch("a", IN_ALL_EVENTS);
  CHECK(file_holds("a", "text") && queue.has({{own, IN_OPEN}, {own, IN_ACCESS}, {own, IN_CLOSE_NOWRITE}}));
}

BEHAVIOUR(inotify, a_memory_file_is_in_no_folder) {
  Queue queue;
  queue.watch("/", IN_MODIFY);
  put(memfd_create("a", 0), "text");
  CHECK(queue.has({}));
}

BEHAVIOUR(inotify, folders) {
  Queue queue;
  const int here = queue.watch(".", IN_ALL_EVENTS);
  CHECK(mkdir("d", 0700) == 0 && queue.has({{here, IN_CREATE | IN_ISDIR, "d"}}));
  const int own = queue.watch("d", IN_OPEN | IN_DELETE_SELF | IN_ONLYDIR);
  CHECK(close(open("d", O_RDONLY)) == 0);
  CHECK(queue.has({{here, IN_OPEN | IN_ISDIR, "d"},
                   {own, IN_OPEN | IN_ISDIR},
                   {here, IN_CLOSE_NOWRITE | IN_ISDIR, "d"}}));
  CHECK(rmdir("d") == 0 &&
        queue.has({{own, IN_DELETE_SELF}, {own, IN_IGNORED}, {here, IN_DELETE | IN_ISDIR, "d"}}));
}

BEHAVIOUR(inotify, renames) {
  Queue queue;
  const int file = create_file("a");
  CHECK(mkdir("d", 0700) == 0 && close(create_file("d/b")) == 0);
  const int here = queue.watch(".", IN_MOVE | IN_MODIFY);
  const int below = queue.watch("d", IN_MOVE | IN_MODIFY);
  const int moved = queue.watch("a", IN_MOVE_SELF);
  const int replaced = queue.watch("d/b", IN_DELETE_SELF);
  CHECK(rename("a", "d/b") == 0);
  CHECK(queue.has({{here, IN_MOVED_FROM, "a"},
                   {below, IN_MOVED_TO, "b"},
                   {moved, IN_MOVE_SELF},
                   {replaced, IN_DELETE_SELF},
                   {replaced, IN_IGNORED}}));
  const uint32_t first_cookie = queue.cookie_from;
  CHECK(first_cookie != 0 && queue.cookie_to == first_cookie);
  put(file, "under its new name");
  CHECK(queue.has({{below, IN_MODIFY, "b"}}) && rename("d", "e") == 0);
  CHECK(queue.has({{here, IN_MOVED_FROM | IN_ISDIR, "d"}, {here, IN_MOVED_TO | IN_ISDIR, "e"}}));
  CHECK(queue.cookie_from != first_cookie && queue.cookie_to == queue.cookie_from);
}

BEHAVIOUR(inotify, an_open_file_outlives_its_name) {
  Queue queue;
  Queue discreet;
  const int file = create_file("a");
  const int here = queue.watch(".", IN_MODIFY);
  const int own = queue.watch("a", IN_DELETE_SELF);
  discreet.watch(".", IN_MODIFY | IN_EXCL_UNLINK);
  CHECK(unlink("a") == 0);
  put(file, "unseen");
  CHECK(queue.has({{here, IN_MODIFY, "a"}}) && discreet.has({}));
  CHECK(close(file) == 0 && queue.has({{own, IN_DELETE_SELF}, {own, IN_IGNORED}}));
}

BEHAVIOUR(inotify, changing_a_watch) {
  Queue queue;
  const int file = create_file("a");
  const int id = queue.watch("a", IN_ATTRIB);
  CHECK(symlink("a", "link") == 0 && queue.watch("link", IN_MODIFY) == id);
  CHECK(queue.watch("link", IN_MODIFY | IN_DONT_FOLLOW) != id && fchmod(file, 0644) == 0 && queue.has({}));
  CHECK(queue.watch("a", IN_ATTRIB | IN_MASK_ADD) == id && fchmod(file, 0600) == 0);
  put(file, "x");
  CHECK(inotify_rm_watch(queue.descriptor, id) == 0);
  CHECK(queue.has({{id, IN_ATTRIB}, {id, IN_MODIFY}, {id, IN_IGNORED}}));
  const int once = queue.watch("a", IN_MODIFY | IN_ATTRIB | IN_ONESHOT);
  put(file, "y");
  CHECK(once != id && fchmod(file, 0644) == 0 && queue.has({{once, IN_MODIFY}, {once, IN_IGNORED}}));
}

BEHAVIOUR(inotify, waiting) {
  const int queue = inotify_init();
  char buffer[2 * sizeof(inotify_event)];
  int unread = 0;
  CHECK(inotify_add_watch(queue, ".", IN_CREATE) > 0 && events_now(queue, POLLIN) == 0);
  const auto maker = soon([] { CHECK(mkdir("one", 0700) == 0 && mkdir("two", 0700) == 0); });
  CHECK(read(queue, buffer, sizeof(buffer)) == sizeof(buffer) && await_events(queue, POLLIN) == POLLIN);
  CHECK(ioctl(queue, FIONREAD, &unread) == 0 && unread == sizeof(buffer));
  CHECK_FAILS(read(queue, buffer, sizeof(buffer) - 1), EINVAL);
}

BEHAVIOUR(inotify, overflow) {
  char text[32] = {};
  CHECK(read(open("/proc/sys/fs/inotify/max_queued_events", O_RDONLY), text, sizeof(text) - 1) > 0);
  const int most = atoi(text);
  const Queue queue;
  const int file = create_file("a", "x");
  queue.watch("a", IN_ACCESS | IN_ATTRIB);
  for (int pairs = 0; pairs < most / 2 + 2; ++pairs)
    CHECK(pread(file, text, 1, 0) == 1 && fchmod(file, 0600) == 0);
  inotify_event event{};
  for (int count = 0; count < most; ++count)
    CHECK(read(queue.descriptor, &event, sizeof(event)) == sizeof(event) && event.wd > 0);
  CHECK(read(queue.descriptor, &event, sizeof(event)) == sizeof(event));
  CHECK(event.wd == -1 && event.mask == IN_Q_OVERFLOW && events_now(queue.descriptor, POLLIN) == 0);
}

BEHAVIOUR(inotify, refusals) {
  const Queue queue;
  const int file = create_file("a");
  queue.watch("a", IN_OPEN);
  CHECK_FAILS(inotify_init1(1), EINVAL);
  CHECK_FAILS(inotify_add_watch(queue.descriptor, "a", 0), EINVAL);
  CHECK_FAILS(inotify_add_watch(queue.descriptor, "a", IN_OPEN | IN_MASK_ADD | IN_MASK_CREATE), EINVAL);
  CHECK_FAILS(inotify_add_watch(queue.descriptor, "a", IN_OPEN | IN_MASK_CREATE), EEXIST);
  CHECK_FAILS(inotify_add_watch(queue.descriptor, "a", IN_OPEN | IN_ONLYDIR), ENOTDIR);
  CHECK_FAILS(inotify_add_watch(queue.descriptor, "missing", IN_OPEN), ENOENT);
  CHECK_FAILS(inotify_add_watch(file, "a", IN_OPEN), EINVAL);
  CHECK_FAILS(inotify_add_watch(-1, "a", IN_OPEN), EBADF);
  CHECK_FAILS(inotify_rm_watch(file, 1), EINVAL);
  CHECK_FAILS(inotify_rm_watch(-1, 1), EBADF);
}

}  // namespace
}  // namespace conformance
