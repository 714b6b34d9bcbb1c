// Programs that have a userfaultfd of their own.
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>

#include <atomic>
#include <cstring>
#include <thread>

#include "tests/programs/unmodified/scenario.h"

namespace {

constexpr uint64_t served = 7;  // the generation of the pages that a handler supplies

uffdio_range range_of(const Pages& pages) { return {reinterpret_cast<uint64_t>(pages.words), pages.bytes()}; }

struct Userfault {
  int descriptor = static_cast<int>(syscall(SYS_userfaultfd, 0));
  std::atomic<size_t> faults = 0;

  bool enable(uint64_t features = 0) const {
    uffdio_api api{UFFD_API, features, 0};
    return ioctl(descriptor, UFFDIO_API, &api) == 0;
  }

  bool watch(const Pages& pages, uint64_t mode) const {
    uffdio_register request{range_of(pages), mode, 0};
    return ioctl(descriptor, UFFDIO_REGISTER, &request) == 0;
  }

  void protect(const Pages& pages, uint64_t mode) const {
    uffdio_writeprotect request{range_of(pages), mode};
    CHECK(ioctl(descriptor, UFFDIO_WRITEPROTECT, &request) == 0);
  }

  // On a thread of its own, for ever. `on_page` gets each page that faults.
  void serve(const Pages& pages, const std::function<void(const Pages&)>& on_page) {
    std::thread([=, this] {
      for (uffd_msg message{}; read(descriptor, &message, sizeof(message)) > 0;) {
        if (message.event != UFFD_EVENT_PAGEFAULT) continue;
        ++faults;
        on_page(pages.part((message.arg.pagefault.address - range_of(pages).start) / page, 1));
      }
    }).detach();
  }

  void supply(const Pages& pages) {
    CHECK(watch(pages, UFFDIO_REGISTER_MODE_MISSING));
    serve(pages, [this](const Pages& missing) {
      const Pages source = Pages{Pages::map(1).words, 1, missing.first_place}.fill(served);
      uffdio_copy request{range_of(missing).start, range_of(source).start, page, 0, 0};
      CHECK(ioctl(descriptor, UFFDIO_COPY, &request) == 0);
    });
  }
};

Userfault& new_userfault(uint64_t features = 0) {
  static Userfault userfault;
  CHECK(userfault.enable(features));
  return userfault;
}

SCENARIO(alone_registers_older_zeros_that_have_moved) {
  const Pages pages = Pages::map(8).fill(0);
  Userfault& userfault = new_userfault();
  CHECK(userfault.watch(pages, UFFDIO_REGISTER_MODE_WP));
  const Pages moved = Pages::map(8, PROT_NONE, MAP_SHARED | MAP_ANONYMOUS);
  CHECK(mremap(pages.words, pages.bytes(), pages.bytes(), MREMAP_MAYMOVE | MREMAP_FIXED, moved.words) ==
        moved.words);
  CHECK(!userfault.watch(moved, UFFDIO_REGISTER_MODE_MISSING) && errno == EBUSY);
}

// Farseal would map so small a range before it is touched.
SCENARIO(alone_userfault_supplies_fresh_memory) {
  Userfault& userfault = new_userfault();
  const Pages pages = Pages::map(8);
  userfault.supply(pages);
  push_out();
  pages.check(served);
  CHECK(userfault.faults == pages.count);
}

SCENARIO(alone_userfault_supplies_only_what_was_never_written) {
  Userfault& userfault = new_userfault();
  const Pages pages = Pages::map(many_pages);
  CHECK(madvise(pages.words, pages.bytes(), MADV_NOHUGEPAGE) == 0);
  const Pages written = pages.part(0, many_pages / 2 + 1).fill(1);
  const Pages rest = pages.part(written.count, 100);
  userfault.supply(pages);
  CHECK(munlockall() == 0);
  push_out();
  written.check(1);
  rest.check(served);
  CHECK(userfault.faults == rest.count);
  CHECK(status_of(in_child([&] { written.check(1); })) == 0);
}

SCENARIO(alone_userfault_takes_memory_that_is_older) {
  const Pages pages = Pages::map(many_pages).fill(1);
  const Pages emptied = pages.part(100, 100);
  CHECK(madvise(emptied.words, emptied.bytes(), MADV_DONTNEED) == 0);
  new_userfault().supply(pages);
  pages.part(0, 100).check(1);
  emptied.check(served);
}

// They are evicted and moved, and some are emptied, in a parent and then in its child.
SCENARIO(alone_userfault_leaves_the_programs_own_zeros) {
  CHECK(Userfault().enable());
  Pages pages = Pages::map(100, read_write, anonymous | MAP_NORESERVE);
  Pages::map(10, read_write, anonymous | MAP_NORESERVE | MAP_FIXED | MAP_POPULATE, pages.part(80, 0).words);
  pages.part(0, 70).fill(0);
  pages.part(70, 5).check(0);
  push_out();
  CHECK(madvise(pages.part(60, 0).words, 5 * page, MADV_DONTNEED) == 0);
  void* place = Pages::map(103, PROT_NONE).part(3, 0).words;
  CHECK(mremap(pages.words, pages.bytes(), pages.bytes(), MREMAP_MAYMOVE | MREMAP_FIXED, place) == place);
  pages.words = static_cast<uint64_t*>(place);
  pages.part(0, 5).fill(0);
  const auto check_under_handler = [&] {
    new_userfault().supply(pages);
    for (size_t index = 0; index < pages.count; ++index) {
      const bool is_missing = index / 5 == 12 || index / 5 == 15 || index >= 90;
      pages.part(index, 1).check(is_missing ? served : 0);
    }
  };
  CHECK(status_of(in_child(check_under_handler)) == 0);
  check_under_handler();
}

// Farseal fills their neighbours with them, and cannot tell afterwards which were written.
SCENARIO(alone_registers_zeros_that_are_older) {
  const Pages resident = Pages::map(8);
  const Pages evicted = Pages::map(many_pages);
  evicted.part(0, 1).fill(0);
  push_out();
  resident.part(0, 1).fill(0);
  const Userfault& userfault = new_userfault();
  for (const Pages& pages : {resident, evicted}) {
    if (!userfault.watch(pages, UFFDIO_REGISTER_MODE_MISSING)) std::printf("%m\n");
    pages.part(0, 1).check(0);
    CHECK(madvise(pages.words, pages.bytes(), MADV_DONTNEED) == 0);
    CHECK(userfault.watch(pages, UFFDIO_REGISTER_MODE_MISSING));
  }
}

SCENARIO(alone_userfault_sees_writes_to_absent_pages) {
  const Pages pages = Pages::map(64).fill(1);
  std::memset(pages.words, 0, 8 * page);
  push_out();
  Userfault& userfault = new_userfault(UFFD_FEATURE_PAGEFAULT_FLAG_WP);
  CHECK(userfault.watch(pages, UFFDIO_REGISTER_MODE_WP));
  userfault.protect(pages, UFFDIO_WRITEPROTECT_MODE_WP);
  userfault.serve(pages, [&](const Pages& written) { userfault.protect(written, 0); });
  pages.part(8, 56).check(1);
  pages.fill(2).check(2);
  CHECK(userfault.faults == pages.count);
}

SCENARIO(alone_userfault_supplies_shared_memory) {
  const Pages pages = Pages::map(64, read_write, MAP_SHARED | MAP_ANONYMOUS);
  new_userfault(UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_UNMAP).supply(pages);
  push_out();
  pages.check(served);
  CHECK(madvise(pages.words, pages.bytes(), MADV_REMOVE) == 0 && munmap(pages.words, pages.bytes()) == 0);
}

// Older kernels let a userfaultfd unregister another's range, whose absent pages would then be zeros.
SCENARIO(alone_userfault_fails_to_register_and_unregisters) {
  const Pages pages = Pages::map(many_pages).fill(1);
  const Userfault& userfault = new_userfault();
  CHECK(!userfault.watch(pages, UFFDIO_REGISTER_MODE_MINOR));
  push_out();
  uffdio_range range = range_of(pages.part(0, 64));
  CHECK(ioctl(userfault.descriptor, UFFDIO_UNREGISTER, &range) == 0);
  pages.check(1);
}

SCENARIO(alone_userfault_moves_absent_pages) {
  struct Move {
    uint64_t destination, source, bytes, mode, moved;
  };
  const Pages source = Pages::map(64).fill(1);
  source.part(0, 8).fill(0);
  Userfault userfault;
  if (!userfault.enable(1 << 16)) return void(std::puts("refused: this kernel has no UFFDIO_MOVE"));
  const Pages destination = Pages::map(64);
  CHECK(userfault.watch(destination, UFFDIO_REGISTER_MODE_MISSING));
  push_out();
  Move request{range_of(destination).start, range_of(source).start, source.bytes(), 0, 0};
  CHECK(ioctl(userfault.descriptor, _IOWR(UFFDIO, 0x05, Move), &request) == 0);
  destination.part(0, 8).check(0);
  destination.part(8, 56).check(1);
  source.check(0);
}

SCENARIO(alone_asks_for_fork_events) {
  if (!Userfault().enable(UFFD_FEATURE_EVENT_FORK)) std::printf("%m\n");
}

// The handler makes a call that stops for the supervisor, and only then reads the event.
SCENARIO(alone_userfault_hears_of_calls_that_span_far_memory) {
  const Pages pages = Pages::map(96).fill(1);
  const Userfault& userfault = new_userfault(UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_UNMAP);
  CHECK(userfault.watch(pages.part(32, 32), UFFDIO_REGISTER_MODE_MISSING));
  const auto is_reported = [&](int event, const std::function<bool()>& call) {
    uffd_msg message{};
    std::thread handler([&] {
      usleep(50'000);
      Pages::map(1);
      CHECK(read(userfault.descriptor, &message, sizeof(message)) > 0);
    });
    CHECK(call());
    handler.join();
    return message.event == event;
  };
  push_out();
  CHECK(is_reported(UFFD_EVENT_REMOVE, [&] { return madvise(pages.words, 40 * page, MADV_DONTNEED) == 0; }));
  pages.part(0, 32).check(0);
  const Pages replaced = pages.part(40, 8);
  CHECK(is_reported(UFFD_EVENT_UNMAP, [&] {
    return Pages::map(8, read_write, anonymous | MAP_FIXED, replaced.words).words == replaced.words;
  }));
  replaced.check(0);
  CHECK(is_reported(UFFD_EVENT_UNMAP, [&] { return munmap(pages.part(56, 0).words, 16 * page) == 0; }));
  pages.part(72, 24).check(1);
}

}  // namespace
