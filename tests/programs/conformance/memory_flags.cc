// The rarer flags of the calls on mappings, locked memory, seals, and the limits on all these.
#include <linux/futex.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "tests/programs/conformance/conformance.h"

#define CHECK_NO_MAPPING(call, error) CHECK((call) == MAP_FAILED && errno == (error))

namespace conformance {
namespace {

constexpr int anonymous = MAP_PRIVATE | MAP_ANONYMOUS;

size_t status_bytes(const char* label) {
  char text[page] = {};
  const int file = open("/proc/self/status", O_RDONLY);
  CHECK(read(file, text, sizeof(text) - 1) > 0 && close(file) == 0 && strstr(text, label) != nullptr);
  return strtoul(strstr(text, label) + strlen(label), nullptr, 10) * 1024;
}

size_t locked_pages() { return status_bytes("VmLck:") / page; }

size_t resident_pages(char* start, size_t count) {
  unsigned char states[16];
  size_t resident = 0;
  CHECK(count <= sizeof(states) && mincore(start, count * page, states) == 0);
  for (size_t index = 0; index < count; ++index) resident += states[index] & 1;
  return resident;
}

BEHAVIOUR(memory, locking) {
  char* start = map(8 * page);
  CHECK(mlock(start + page + 1, 2 * page) == 0 && locked_pages() == 3 &&
        resident_pages(start + page, 3) == 3);
  CHECK(mlock(start, 2 * page) == 0 && locked_pages() == 4);
  CHECK(mlock2(start + 6 * page, page, MLOCK_ONFAULT) == 0 && locked_pages() == 5);
  CHECK(resident_pages(start + 6 * page, 1) == 0);
  fill_pattern(start, 8 * page);
  push_everything_out();
  CHECK_FAILS(madvise(start, page, MADV_DONTNEED), EINVAL);
  CHECK_FAILS(msync(start, page, MS_INVALIDATE), EBUSY);
  CHECK(has_pattern(start, 8 * page) && munlock(start, 2 * page) == 0 && locked_pages() == 3);
  unmap(start + 2 * page, page);
  CHECK(locked_pages() == 2);
  CHECK_FAILS(mlock(start + 2 * page, page), ENOMEM);
  CHECK_FAILS(munlock(start + 2 * page, page), ENOMEM);
  CHECK_FAILS(mlock2(start, page, 2), EINVAL);
  CHECK(munlockall() == 0 && locked_pages() == 0);
  unmap(start, 8 * page);
}

BEHAVIOUR(memory, locking_new_mappings) {
  char* locked = map(2 * page, read_write, anonymous | MAP_LOCKED);
  CHECK(locked_pages() == 2 && resident_pages(locked, 2) == 2);
  locked = static_cast<char*>(mremap(locked, 2 * page, 4 * page, MREMAP_MAYMOVE));
  CHECK(locked_pages() == 4 && resident_pages(locked, 4) == 4);
  unmap(locked, 4 * page);
  CHECK_FAILS(mlockall(0), EINVAL);
  CHECK_FAILS(mlockall(MCL_ONFAULT), EINVAL);
  without_privilege([] {
    CHECK(mlockall(MCL_FUTURE) == 0);
    char* later = map(3 * page);
    CHECK(locked_pages() == 3 && resident_pages(later, 3) == 3 && munlockall() == 0 && locked_pages() == 0);
    unmap(later, 3 * page);
  });
}

BEHAVIOUR(memory, the_limit_on_locks) {
  const SoftLimit limit(RLIMIT_MEMLOCK, 4 * page);
  without_privilege([] {
    char* start = map(8 * page);
    CHECK(mlock(start, 4 * page) == 0 && mlock(start, 4 * page) == 0);
    CHECK_FAILS(mlock(start, 5 * page), ENOMEM);
    CHECK_FAILS(mlockall(MCL_CURRENT), ENOMEM);
    CHECK_NO_MAPPING(mmap(nullptr, page, read_write, anonymous | MAP_LOCKED, -1, 0), EAGAIN);
    CHECK_NO_MAPPING(mremap(start, 4 * page, 5 * page, MREMAP_MAYMOVE), EAGAIN);
    unmap(start, 8 * page);
    const SoftLimit none(RLIMIT_MEMLOCK, 0);
    CHECK_FAILS(mlock(&errno, 1), EPERM);
  });
}

BEHAVIOUR(memory, moving_without_unmapping) {
  char* start = map(4 * page);
  fill_pattern(start, 4 * page);
  push_everything_out();
  constexpr int flags = MREMAP_MAYMOVE | MREMAP_DONTUNMAP;
  auto* moved = static_cast<char*>(mremap(start, 4 * page, 4 * page, flags, nullptr));
  CHECK(moved != MAP_FAILED && has_pattern(moved, 4 * page) && is_zero(start, 4 * page));
  CHECK(mremap(moved + page, page, page, flags | MREMAP_FIXED, start) == start);
  CHECK(has_pattern(start, page, page) && is_zero(moved + page, page));
  CHECK_NO_MAPPING(mremap(start, page, 2 * page, flags, nullptr), EINVAL);
  CHECK_NO_MAPPING(mremap(start, page, page, MREMAP_DONTUNMAP, nullptr), EINVAL);
  CHECK_NO_MAPPING(mremap(start, page, page, MREMAP_FIXED, moved), EINVAL);
  CHECK_NO_MAPPING(mremap(start, 0, page, MREMAP_MAYMOVE), EINVAL);
  CHECK_NO_MAPPING(mremap(start + 1, page, page, 0), EINVAL);
  unmap(moved, 4 * page);
  CHECK_NO_MAPPING(mremap(moved, page, page, 0), EFAULT);
  unmap(start, 4 * page);
}

BEHAVIOUR(memory, a_second_view) {
  const int file = create_patterned_file("a", 3 * page);
  char* first = map(2 * page, read_write, MAP_SHARED, file, page);
  auto* second = static_cast<char*>(mremap(first + page, 0, page, MREMAP_MAYMOVE));
  CHECK(second != MAP_FAILED && has_pattern(second, page, 2 * page));
  memset(second, 0, sizeof(int));
  CHECK(is_zero(first + page, sizeof(int)));
  {
    const Thread waiter([=] { CHECK(syscall(SYS_futex, first + page, FUTEX_WAIT, 0, nullptr) == 0); });
    wait_until([=] { return syscall(SYS_futex, second, FUTEX_WAKE, 1) == 1; });
  }
  unmap(first, 2 * page);
  unmap(second, page);
}

BEHAVIOUR(memory, growing_down) {
  char* room = map(4 * mebibyte, PROT_NONE);
  char* top = room + 4 * mebibyte;
  unmap(room, 4 * mebibyte - page);
  map(page, read_write, anonymous | MAP_FIXED | MAP_GROWSDOWN, -1, 0, top - page);
  CHECK(fault_of_store(top - 4 * page).number == 0 && is_zero(top - 3 * page, 3 * page));
  CHECK(mprotect(top - 2 * page, page, PROT_READ | PROT_GROWSDOWN) == 0);
  CHECK(fault_of_store(top - 4 * page).code == SEGV_ACCERR && fault_of_store(top - page).number == 0);
  unmap(room, 4 * mebibyte);
  char* ordinary = map(page);
  CHECK_FAILS(mprotect(ordinary, page, PROT_READ | PROT_GROWSDOWN), EINVAL);
  CHECK_FAILS(mprotect(ordinary, page, PROT_READ | PROT_GROWSUP), EINVAL);
  CHECK_NO_MAPPING(mmap(nullptr, page, PROT_READ, MAP_SHARED | MAP_ANONYMOUS | MAP_GROWSDOWN, -1, 0), EINVAL);
  unmap(ordinary, page);
  // The dynamic linker does this for a library that wants to execute its stack.
  auto* own_stack = reinterpret_cast<char*>(reinterpret_cast<uintptr_t>(&room) / page * page);
  CHECK(mprotect(own_stack, page, read_write | PROT_GROWSDOWN) == 0);
}

BEHAVIOUR(memory, advice) {
  char* start = map(4 * page);
  CHECK(madvise(start, 2 * page, MADV_POPULATE_WRITE) == 0 && resident_pages(start, 2) == 2);
  fill_pattern(start, 4 * page);
  CHECK(madvise(start, page, MADV_COLD) == 0 && madvise(start, page, MADV_PAGEOUT) == 0 &&
        has_pattern(start, page));
  CHECK_FAILS(madvise(start, page, MADV_REMOVE), EINVAL);
  CHECK(mprotect(start, page, PROT_READ) == 0);
  CHECK_FAILS(madvise(start, page, MADV_POPULATE_WRITE), EINVAL);
  unmap(start + page, page);
  CHECK_FAILS(madvise(start + page, page, 999), EINVAL);
  CHECK_FAILS(madvise(start, 3 * page, MADV_DONTNEED), ENOMEM);
  CHECK(is_zero(start, page) && is_zero(start + 2 * page, page) &&
        has_pattern(start + 3 * page, page, 3 * page));
  unmap(start, 4 * page);

  const int file = memfd_create("holes", 0);
  CHECK(ftruncate(file, 2 * page) == 0);
  for (char* shared :
       {map(3 * page, read_write, MAP_SHARED | MAP_ANONYMOUS), map(3 * page, read_write, MAP_SHARED, file)}) {
    fill_pattern(shared, 2 * page);
    CHECK(madvise(shared, page, MADV_REMOVE) == 0 && is_zero(shared, page) &&
          has_pattern(shared + page, page, page));
    CHECK_FAILS(madvise(shared, page, MADV_WIPEONFORK), EINVAL);
    unmap(shared, 3 * page);
  }
  char* beyond = map(3 * page, PROT_READ, MAP_SHARED, file);
  CHECK_FAILS(madvise(beyond, 3 * page, MADV_POPULATE_READ), EFAULT);
  unmap(beyond, 3 * page);
}

BEHAVIOUR(memory, validated_flags) {
  constexpr int unknown = 0x200;
  const int file = create_patterned_file("a", page);
  unmap(map(page, PROT_READ, MAP_SHARED | unknown, file), page);
  unmap(map(page, PROT_READ, MAP_SHARED_VALIDATE | MAP_POPULATE, file), page);
  CHECK_NO_MAPPING(mmap(nullptr, page, PROT_READ, MAP_SHARED_VALIDATE | unknown, file, 0), EOPNOTSUPP);
  CHECK_NO_MAPPING(mmap(nullptr, page, PROT_READ, MAP_SHARED_VALIDATE | MAP_ANONYMOUS, -1, 0), EINVAL);
  CHECK_NO_MAPPING(mmap(nullptr, page, PROT_READ, MAP_SHARED | MAP_HUGETLB, file, 0), EINVAL);
}

BEHAVIOUR(memory, seals) {
  CHECK_FAILS(fcntl(memfd_create("plain", 0), F_ADD_SEALS, F_SEAL_GROW), EPERM);
  CHECK_FAILS(fcntl(Pipe().writer, F_GET_SEALS), EINVAL);
  const int file = memfd_create("sealed", MFD_ALLOW_SEALING);
  put(file, "text");
  CHECK(fcntl(file, F_GET_SEALS) == 0 && fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK) == 0 &&
        ftruncate(file, 5) == 0);
  CHECK_FAILS(ftruncate(file, 4), EPERM);
  CHECK(fcntl(file, F_ADD_SEALS, F_SEAL_GROW) == 0 && pwrite(file, "s", 1, 4) == 1);
  CHECK_FAILS(pwrite(file, "xx", 2, 4), EPERM);
  CHECK_FAILS(ftruncate(file, 6), EPERM);
  CHECK_FAILS(fallocate(file, 0, 0, 2 * page), EPERM);
  char* view = map(page, PROT_READ, MAP_SHARED, file);
  CHECK_FAILS(fcntl(file, F_ADD_SEALS, F_SEAL_WRITE), EBUSY);
  unmap(view, page);
  CHECK_FAILS(fcntl(file, F_ADD_SEALS, 0x100), EINVAL);
  CHECK(fcntl(file, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SEAL) == 0 && fcntl(file, F_GET_SEALS) == 15);
  CHECK_FAILS(pwrite(file, "x", 1, 0), EPERM);
  CHECK_FAILS(fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 1), EPERM);
  CHECK_NO_MAPPING(mmap(nullptr, page, read_write, MAP_SHARED, file, 0), EPERM);
  char* copy = map(page, read_write, MAP_PRIVATE, file);
  store(copy, 'n');
  CHECK(lseek(file, 0, SEEK_SET) == 0 && reads(file, "texts"));
  unmap(copy, page);
}

BEHAVIOUR(memory, limits_on_size) {
  {
    const SoftLimit limit(RLIMIT_AS, status_bytes("VmSize:") + 16 * mebibyte);
    unmap(map(8 * mebibyte), 8 * mebibyte);
    CHECK_NO_MAPPING(mmap(nullptr, 32 * mebibyte, PROT_NONE, anonymous, -1, 0), ENOMEM);
  }
  const SoftLimit limit(RLIMIT_DATA, status_bytes("VmData:") + 16 * mebibyte);
  char* reserved = map(32 * mebibyte, PROT_NONE);
  CHECK_NO_MAPPING(mmap(nullptr, 32 * mebibyte, read_write, anonymous, -1, 0), ENOMEM);
  CHECK_FAILS(mprotect(reserved, 32 * mebibyte, read_write), ENOMEM);
  CHECK_FAILS(brk(static_cast<char*>(sbrk(0)) + 32 * mebibyte), ENOMEM);
  CHECK(mprotect(reserved, 8 * mebibyte, read_write) == 0);
  unmap(reserved, 32 * mebibyte);
}

[[gnu::noinline]] void go_deep() {
  volatile char deep[24 * mebibyte];
  store(deep, 7);
  CHECK(load(deep) == 7);
}

BEHAVIOUR(memory, a_larger_stack) {
  const SoftLimit limit(RLIMIT_STACK, 32 * mebibyte);
  go_deep();
}

}  // namespace
}  // namespace conformance
