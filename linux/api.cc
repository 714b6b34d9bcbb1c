// include/farseal.h on Linux.
#include "base/posix/error.h"
#include "farseal.h"
#include "launch/linux_options.h"
#include "linux/runtime.h"
#include "linux/stop.h"

namespace {

using farseal::linux_host::Runtime;
using farseal::posix::fail;
using farseal::posix::or_error;

static_assert(FARSEAL_MAX_MESSAGE == farseal::fabric::max_packet_bytes);

Runtime& runtime_of(farseal_pager* pager) {
  if (pager == nullptr) fail("the pager is NULL");
  auto& runtime = *reinterpret_cast<Runtime*>(pager);
  if (!runtime.belongs_to_this_process()) fail("a child of fork() cannot use its parent's pager");
  return runtime;
}

}  // namespace

farseal_pager* farseal_open(const farseal_options* options) {
  return or_error<farseal_pager*>(nullptr, [&] {
    return reinterpret_cast<farseal_pager*>(new Runtime(
        options != nullptr ? std::optional(farseal::launch::options_from(*options)) : std::nullopt));
  });
}

void farseal_close(farseal_pager* pager) {
  auto* runtime = reinterpret_cast<Runtime*>(pager);
  if (runtime != nullptr && runtime->belongs_to_this_process()) delete runtime;
}

void* farseal_map(farseal_pager* pager, size_t bytes) {
  return or_error<void*>(nullptr, [&] { return runtime_of(pager).map(bytes); });
}

int farseal_unmap(farseal_pager* pager, void* region) {
  return or_error(-1, [&] {
    runtime_of(pager).unmap(region);
    return 0;
  });
}

int farseal_prefetch(farseal_pager* pager, const void* start, size_t bytes) {
  return or_error(-1, [&] {
    runtime_of(pager).prefetch(start, bytes);
    return 0;
  });
}

int farseal_resize(farseal_pager* pager, uint64_t local_bytes) {
  return or_error(-1, [&] {
    if (const farseal::Text refusal = runtime_of(pager).resize(local_bytes); !refusal.empty()) fail(refusal);
    return 0;
  });
}

int farseal_serve(farseal_pager* pager, farseal_handler handler, void* context) {
  return or_error(-1, [&] {
    if (handler == nullptr) fail("the handler is NULL");
    runtime_of(pager).serve(handler, context);
    return 0;
  });
}

int farseal_counter(farseal_pager* pager, const char* name, uint64_t* value) {
  return or_error(-1, [&] {
    if (name == nullptr || value == nullptr) fail("the counter's name or value is NULL");
    const std::optional<uint64_t> found = runtime_of(pager).pager().counters().find(name);
    if (!found) fail("there is no counter named '", name, "'");
    *value = *found;
    return 0;
  });
}

// For the Python package alone.
extern "C" FARSEAL_API void farseal_signal_at_stop(pid_t process, int signal) {
  farseal::linux_host::signal_at_stop(process, signal);
}

const char* farseal_error() { return farseal::posix::last_error.c_str(); }
