#include "unikernel/hosted/runtime.h"

#include <sys/random.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <exception>

#include "unikernel/hosted/fibers.h"
#include "unikernel/machine/clock.h"
#include "unikernel/machine/cpu.h"
#include "unikernel/machine/serial.h"
#include "unikernel/shutdown.h"

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
extern "C" char unwind_tables[];
extern "C" void __register_frame(void* tables);

void farseal::kernel::prepare_for_exceptions() { __register_frame(unwind_tables); }

using namespace farseal;
using namespace farseal::kernel;

// In place of libstdc++'s, which would bring stdio and a demangler.
void __gnu_cxx::__verbose_terminate_handler() {
  try {
    if (std::current_exception() != nullptr) throw;
  } catch (const std::exception& error) {
    stop(Text("the kernel crashed: ", error.what()));
  }
  abort();
}

extern "C" {

void abort() noexcept { stop(Text("the kernel crashed in its client for memory nodes")); }
[[noreturn]] void __stack_chk_fail() { abort(); }

int clock_gettime(clockid_t /*clock*/, timespec* now) noexcept {
  *now = as_timespec(monotonic_ns());
  return 0;
}

ssize_t getrandom(void* bytes, size_t count, unsigned /*flags*/) {
  fill_random({static_cast<u8*>(bytes), count});
  return static_cast<ssize_t>(count);
}

// Only posix::log() writes. The cause of a stop and the exit status are the kernel's last lines.
ssize_t write(int /*descriptor*/, const void* line, size_t bytes) {
  if (!is_ending()) write_serial_line({static_cast<const char*>(line), bytes}, let_other_fibers_run);
  return static_cast<ssize_t>(bytes);
}

int* __errno_location() noexcept {
  static thread_local int error = 0;
  return &error;
}

// Those that the hosted sockets give.
const char* strerrordesc_np(int error) noexcept {
  switch (error) {
    case ECONNREFUSED:
      return "Connection refused";
    case ECONNRESET:
      return "Connection reset by peer";
    case ETIMEDOUT:
      return "Connection timed out";
    default:
      return "Unknown error";
  }
}

char* strerror(int error) noexcept { return const_cast<char*>(strerrordesc_np(error)); }
char* strerror_r(int error, char* /*buffer*/, size_t /*bytes*/) noexcept { return strerror(error); }

// For a libstdc++ that was built with _FORTIFY_SOURCE, as Ubuntu's is.
void* __memcpy_chk(void* destination, const void* source, size_t bytes, size_t room) {
  if (bytes > room) abort();
  return memcpy(destination, source, bytes);
}

int strcmp(const char* first, const char* second) noexcept {
  for (; *first != '\0' && *first == *second; ++first) ++second;
  return static_cast<u8>(*first) - static_cast<u8>(*second);
}

// libstdc++ translates the texts of its own exceptions.
char* gettext(const char* text) { return const_cast<char*>(text); }

// The unwinder asks one of these for code that the registered tables do not cover.
int _dl_find_object(void* /*address*/, void* /*result*/) { return -1; }
int dl_iterate_phdr(void* /*visit*/, void* /*state*/) { return 0; }

char __libc_single_threaded = 0;

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
