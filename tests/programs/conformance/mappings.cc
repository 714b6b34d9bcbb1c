#include <atomic>

#include "tests/programs/conformance/conformance.h"

namespace conformance {
namespace {

char byte_at(int file, off_t offset) {
  char byte = 0;
  CHECK(pread(file, &byte, 1, offset) == 1);
  return byte;
}

char* remap(char* start, size_t old_bytes, size_t new_bytes, int flags = 0, char* where = nullptr) {
  void* moved = mremap(start, old_bytes, new_bytes, flags, where);
  CHECK(moved != MAP_FAILED);
  return static_cast<char*>(moved);
}

bool is_unmapped(char* address) { return fault_of_load(address) == Fault{SIGSEGV, SEGV_MAPERR, address}; }

bool is_past_the_end(char* address) { return fault_of_load(address) == Fault{SIGBUS, BUS_ADRERR, address}; }

bool is_read_only(char* address) {
  return fault_of_load(address).number == 0 &&
         fault_of_store(address) == Fault{SIGSEGV, SEGV_ACCERR, address};
}

BEHAVIOUR(mappings, shared_views_and_calls_agree) {
  const int file = create_patterned_file("a", 4 * page);
  char* whole = map(4 * page, read_write, MAP_SHARED, file);
  char* tail = map(2 * page, read_write, MAP_SHARED, open("a", O_RDWR), 2 * page);
  CHECK(has_pattern(whole, 4 * page) && has_pattern(tail, 2 * page, 2 * page));
  for (char round = 1; round <= 3; ++round) {
    store(whole + 2 * page, round);
    store(tail + 1, round);
    CHECK(pwrite(file, &round, 1, 3 * page) == 1);
    if (round == 2) push_everything_out();
    CHECK(load(tail) == round && load(whole + 2 * page + 1) == round && byte_at(file, 2 * page) == round);
    CHECK(load(tail + page) == round && load(whole + 3 * page) == round);
  }
  unmap(whole, 4 * page);
  unmap(tail, 2 * page);
}

BEHAVIOUR(mappings, shared_writes_survive_eviction) {
  constexpr size_t bytes = 4 * mebibyte;
  const int file = create_file("a");
  CHECK(ftruncate(file, bytes) == 0);
  char* view = map(bytes, read_write, MAP_SHARED, file);
  fill_pattern(view, bytes);
  push_everything_out();
  CHECK(madvise(view, bytes, MADV_DONTNEED) == 0 && has_pattern(view, bytes));
  unmap(view, bytes);
  CHECK(reads_pattern_to_end(file, bytes));
}

BEHAVIOUR(mappings, private_copy_on_write) {
  const int file = create_patterned_file("a", 4 * page);
  char* written = map(3 * page, read_write, MAP_PRIVATE, open("a", O_RDONLY), page);
  char* other = map(4 * page, PROT_READ, MAP_PRIVATE, file);
  CHECK(has_pattern(written, page, page));
  store(written, 0);                                                     // after a read
  store(written + page, 0);                                              // at first touch
  CHECK(read(open("/dev/zero", O_RDONLY), written + 2 * page, 1) == 1);  // by the kernel
  push_everything_out();
  for (size_t offset = 0; offset < 3 * page; offset += page) {
    CHECK(written[offset] == 0 && has_pattern(written + offset + 1, page - 1, page + offset + 1));
  }
  CHECK(has_pattern(other, 4 * page) && reads_pattern_to_end(file, 4 * page));
  CHECK(pwrite(file, "x", 1, page) == 1 && load(written) == 0);
  unmap(written, 3 * page);
  unmap(other, 4 * page);
}

BEHAVIOUR(mappings, discarding) {
  char* of_file = map(2 * page, read_write, MAP_PRIVATE, create_patterned_file("a", 2 * page));
  char* anonymous = map(2 * page);
  for (const bool evicted : {false, true}) {
    memset(of_file, 0, 2 * page);
    fill_pattern(anonymous, 2 * page);
    if (evicted) push_everything_out();
    CHECK(madvise(of_file, page, MADV_DONTNEED) == 0 && madvise(anonymous + page, page, MADV_DONTNEED) == 0);
    CHECK(has_pattern(of_file, page) && is_zero(of_file + page, page));
    CHECK(has_pattern(anonymous, page) && is_zero(anonymous + page, page));
  }
  unmap(of_file, 2 * page);
  unmap(anonymous, 2 * page);
}

BEHAVIOUR(mappings, outliving_the_file) {
  for (const int sharing : {MAP_SHARED, MAP_PRIVATE}) {
    const int file = create_patterned_file("a", 8 * page);
    char* view = map(8 * page, read_write, sharing, file);
    CHECK(close(file) == 0 && unlink("a") == 0);
    push_everything_out();
    CHECK(has_pattern(view, 8 * page));
    unmap(view, 8 * page);
  }
}

BEHAVIOUR(mappings, past_the_end) {
  for (const int sharing : {MAP_SHARED, MAP_PRIVATE}) {
    const int file = create_patterned_file("a", page + 100);
    char* view = map(3 * page, read_write, sharing, file);
    CHECK(has_pattern(view, page + 100) && is_zero(view + page + 100, page - 100));
    CHECK(is_past_the_end(view + 2 * page + 5) && fault_of_store(view + 2 * page).number == SIGBUS);
    CHECK_FAILS(write(Pipe().writer, view + 2 * page, 1), EFAULT);
    CHECK(pwrite(file, "x", 1, 2 * page) == 1 && load(view + 2 * page) == 'x' && unlink("a") == 0);
    unmap(view, 3 * page);
  }
}

BEHAVIOUR(mappings, truncated_beneath) {
  const int file = create_patterned_file("a", 3 * page);
  char* view = map(3 * page, read_write, MAP_SHARED, file);
  char* private_view = map(3 * page, PROT_READ, MAP_PRIVATE, file);
  CHECK(has_pattern(view, 3 * page) && has_pattern(private_view, 3 * page));
  store(view + page, 1);
  CHECK(ftruncate(file, 100) == 0 && has_pattern(view, 100) && is_zero(view + 100, page - 100));
  CHECK(is_past_the_end(view + page) && is_past_the_end(private_view + 2 * page));
  CHECK(ftruncate(file, 3 * page) == 0 && is_zero(view + 100, 3 * page - 100));
  unmap(view, 3 * page);
  unmap(private_view, 3 * page);
}

int error_of_mapping(size_t bytes, int protection, int flags, int file, off_t offset = 0) {
  return mmap(nullptr, bytes, protection, flags, file, offset) == MAP_FAILED ? errno : 0;
}

BEHAVIOUR(mappings, refusals) {
  const int file = create_patterned_file("a", page);
  const int read_only = open("a", O_RDONLY);
  CHECK(error_of_mapping(page, read_write, MAP_SHARED, read_only) == EACCES);
  CHECK(error_of_mapping(page, PROT_READ, MAP_PRIVATE, open("a", O_WRONLY)) == EACCES);
  CHECK(error_of_mapping(page, PROT_READ, MAP_PRIVATE, 200) == EBADF);
  CHECK(error_of_mapping(page, PROT_READ, MAP_PRIVATE, Pipe().reader) == ENODEV);
  CHECK(error_of_mapping(page, PROT_READ, MAP_PRIVATE, file, 1) == EINVAL);
  CHECK(error_of_mapping(0, PROT_READ, MAP_PRIVATE, file) == EINVAL);
  CHECK(error_of_mapping(page, PROT_READ, 0, file) == EINVAL);
  char* view = map(page, PROT_READ, MAP_SHARED, read_only);
  CHECK_FAILS(mprotect(view, page, read_write), EACCES);
  CHECK_FAILS(munmap(view + 1, page), EINVAL);
  CHECK(is_read_only(view));
  unmap(view, page);
  CHECK_FAILS(mprotect(view, page, PROT_READ), ENOMEM);
}

BEHAVIOUR(mappings, own_executable) {
  const int file = open("/proc/self/exe", O_RDONLY);
  const off_t bytes = size_of(file);
  char* view = map(bytes, read_write, MAP_PRIVATE, file);
  for (off_t offset = 0; offset < bytes; offset += 20'011) CHECK(view[offset] == byte_at(file, offset));
  store(view + 1, 'x');
  push_everything_out();
  CHECK(memcmp(view, "\177xLF", 4) == 0 && byte_at(file, 1) == 'E');
  unmap(view, bytes);
}

BEHAVIOUR(mappings, resizing_in_place) {
  char* start = map(8 * page);
  fill_pattern(start, 8 * page);
  CHECK(remap(start, 8 * page, 2 * page) == start && is_unmapped(start + 2 * page));
  CHECK(remap(start, 2 * page, 8 * page) == start);
  CHECK(has_pattern(start, 2 * page) && is_zero(start + 2 * page, 6 * page));
  CHECK(mremap(start, page, 2 * page, 0) == MAP_FAILED && errno == ENOMEM);
  CHECK(mremap(start, page, 0, 0) == MAP_FAILED && errno == EINVAL);
  unmap(start, 8 * page);
  CHECK(mremap(start, page, 2 * page, MREMAP_MAYMOVE) == MAP_FAILED && errno == EFAULT);
}

BEHAVIOUR(mappings, moving_absent_pages) {
  char* start = map(mebibyte + page);  // the last page leaves no room to grow
  fill_pattern(start, mebibyte / 2);
  push_everything_out();
  CHECK(has_pattern(start, page));
  char* moved = remap(start, mebibyte, 2 * mebibyte, MREMAP_MAYMOVE);
  CHECK(moved != start && is_unmapped(start));
  char* target = map(2 * mebibyte);
  memset(target, 1, 2 * mebibyte);
  CHECK(remap(moved, 2 * mebibyte, 2 * mebibyte, MREMAP_MAYMOVE | MREMAP_FIXED, target) == target);
  CHECK(has_pattern(target, mebibyte / 2) && is_zero(target + mebibyte / 2, 3 * mebibyte / 2));
  unmap(target, 2 * mebibyte);
  unmap(start + mebibyte, page);
}

BEHAVIOUR(mappings, moving_file_views) {
  for (const int sharing : {MAP_SHARED, MAP_PRIVATE}) {
    const int file = create_patterned_file("a", 8 * page);
    char* view = map(2 * page, read_write, sharing, file, page);
    store(view + page, 0);
    push_everything_out();
    char* moved = remap(view + page, page, 6 * page, MREMAP_MAYMOVE | MREMAP_FIXED, map(6 * page));
    CHECK(moved[0] == 0 && has_pattern(moved + 1, 6 * page - 1, 2 * page + 1));
    store(moved + 5 * page, 0);
    CHECK((byte_at(file, 7 * page) == 0) == (sharing == MAP_SHARED) && has_pattern(view, page, page));
    CHECK(unlink("a") == 0);
    unmap(view, page);
    unmap(moved, 6 * page);
  }
}

BEHAVIOUR(mappings, protection) {
  char* start = map(3 * page);
  fill_pattern(start, 3 * page);
  for (const bool evicted : {false, true}) {
    if (evicted) push_everything_out();
    CHECK(mprotect(start, page, PROT_READ) == 0 && mprotect(start + page, page, PROT_NONE) == 0);
    CHECK(is_read_only(start + 7));
    CHECK((fault_of_load(start + page + 9) == Fault{SIGSEGV, SEGV_ACCERR, start + page + 9}));
    const Fault executing = fault_of([](char* code) { reinterpret_cast<void (*)()>(code)(); }, start);
    CHECK((executing == Fault{SIGSEGV, SEGV_ACCERR, start}));
    CHECK(mprotect(start, 3 * page, read_write) == 0 && has_pattern(start, 3 * page));
  }
  unmap(start, 3 * page);
}

BEHAVIOUR(mappings, handler_repairs_and_resumes) {
  static std::atomic<size_t> repairs;
  repairs = 0;
  handle(SIGSEGV, [](int, siginfo_t* info, void*) {
    CHECK(mprotect(info->si_addr, page, read_write) == 0);
    ++repairs;
  });
  char* start = map(32 * page, PROT_NONE);
  for (size_t index = 0; index < 32; ++index) store(start + index * page, 'x');
  for (size_t index = 0; index < 32; ++index) CHECK(load(start + index * page) == 'x');
  CHECK(repairs == 32);
  unmap(start, 32 * page);
}

BEHAVIOUR(mappings, msync_and_mincore) {
  const int file = create_patterned_file("a", 2 * page);
  char* view = map(2 * page, read_write, MAP_SHARED, file);
  store(view, 'x');
  CHECK(msync(view, 2 * page, MS_SYNC) == 0 && msync(view, 1, MS_ASYNC) == 0 && byte_at(file, 0) == 'x');
  CHECK_FAILS(msync(view + 1, page, MS_SYNC), EINVAL);
  CHECK_FAILS(msync(view, page, MS_SYNC | MS_ASYNC), EINVAL);
  unmap(view, 2 * page);
  CHECK_FAILS(msync(view, page, MS_SYNC), ENOMEM);
  char* start = map(2 * page);
  unsigned char resident[2] = {};
  wait_until([&] {  // the page may be evicted between the two steps
    store(start, 1);
    CHECK(madvise(start + page, page, MADV_DONTNEED) == 0 && mincore(start, 2 * page, resident) == 0);
    return (resident[0] & 1) == 1;
  });
  CHECK((resident[1] & 1) == 0);
  unmap(start, 2 * page);
  CHECK_FAILS(mincore(start, page, resident), ENOMEM);
}

BEHAVIOUR(mappings, fixed_mappings_split) {
  const int file = create_patterned_file("a", 8 * page);
  char* view = map(7 * page, read_write, MAP_PRIVATE, file, page);
  store(view + page, 1);
  map(page, read_write, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0, view + page);
  map(page, PROT_READ, MAP_SHARED | MAP_FIXED, file, 0, view + 3 * page);
  unmap(view + 5 * page, page);
  CHECK(has_pattern(view, page, page) && is_zero(view + page, page) && has_pattern(view + 3 * page, page));
  for (const size_t index : {2, 4, 6}) CHECK(has_pattern(view + index * page, page, (index + 1) * page));
  CHECK(is_read_only(view + 3 * page) && is_unmapped(view + 5 * page));
  unmap(view, 7 * page);
}

BEHAVIOUR(mappings, code_from_a_written_file) {
  const int file = memfd_create("code", 0);  // the scratch folder may be mounted noexec
  CHECK(ftruncate(file, page) == 0);
  char* code = map(page, PROT_READ | PROT_EXEC, MAP_SHARED, file);
  for (uint64_t number = 1; number <= 3; ++number) {
    const uint64_t return_number = 0xb8 | number << 8 | uint64_t{0xc3} << 40;  // mov $number, %eax; ret
    CHECK(pwrite(file, &return_number, 8, 0) == 8);
    if (number == 3) push_everything_out();
    char* private_code = map(page, PROT_READ | PROT_EXEC, MAP_PRIVATE, file);
    for (char* entry : {code, private_code}) CHECK(reinterpret_cast<uint32_t (*)()>(entry)() == number);
    unmap(private_code, page);
  }
  unmap(code, page);
}

}  // namespace
}  // namespace conformance
