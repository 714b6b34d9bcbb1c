// The monitor and region calls of include/farseal.h.
#include <dlfcn.h>

#include "extensions/handoff/monitor.h"
#include "launch/linux_options.h"

using farseal::handoff::Monitor;
using farseal::handoff::Region;
using farseal::posix::fail;
using farseal::posix::or_error;

struct farseal_monitor {
  std::shared_ptr<Monitor> monitor;
  pid_t owner = getpid();
};

struct farseal_region {
  std::shared_ptr<Monitor> monitor;
  std::unique_ptr<Region> region;
  pid_t owner = getpid();
};

namespace {

static_assert(FARSEAL_REGION_VALID == static_cast<int>(Region::State::valid) &&
              FARSEAL_REGION_READ_ONLY == static_cast<int>(Region::State::read_only) &&
              FARSEAL_REGION_WAITING == static_cast<int>(Region::State::waiting) &&
              FARSEAL_REGION_INVALID == static_cast<int>(Region::State::invalid));

template <typename Handle>
Handle& checked(Handle* handle) {
  if (handle == nullptr) fail("the monitor or region is NULL");
  if (handle->owner != getpid()) fail("a child of fork() cannot use its parent's monitor or regions");
  return *handle;
}

template <typename Call>
int with_region(farseal_region* region, Call call) {
  return or_error(-1, [&] {
    call(checked(region));
    return 0;
  });
}

farseal::handoff::Measurement measure_this_library() {
  Dl_info library{};
  if (dladdr(reinterpret_cast<void*>(&measure_this_library), &library) == 0)
    fail("cannot find libfarseal's own file");
  return farseal::handoff::measure(library.dli_fname);
}

}  // namespace

farseal_monitor* farseal_join(const farseal_options* options, const char* authority, const char* machine_file,
                              const char* listen) {
  return or_error<farseal_monitor*>(nullptr, [&] {
    if (authority == nullptr || machine_file == nullptr) fail("the authority or the machine's file is NULL");
    const farseal_options defaults = FARSEAL_OPTIONS_INIT;
    return new farseal_monitor{std::make_shared<Monitor>(
        Monitor::Settings{authority, machine_file, listen != nullptr ? listen : "", measure_this_library()},
        farseal::launch::options_from(options != nullptr ? *options : defaults))};
  });
}

void farseal_leave(farseal_monitor* monitor) {
  if (monitor != nullptr && monitor->owner == getpid()) delete monitor;
}

uint64_t farseal_monitor_id(farseal_monitor* monitor) {
  return or_error<uint64_t>(0, [&] { return checked(monitor).monitor->node_id(); });
}

const char* farseal_monitor_url(farseal_monitor* monitor) {
  return or_error<const char*>(nullptr, [&] { return checked(monitor).monitor->url(); });
}

farseal_region* farseal_region_create(farseal_monitor* monitor, size_t bytes) {
  return or_error<farseal_region*>(nullptr, [&] {
    const std::shared_ptr<Monitor>& own = checked(monitor).monitor;
    return new farseal_region{own, own->create(bytes)};
  });
}

void farseal_region_close(farseal_region* region) {
  if (region != nullptr && region->owner == getpid()) delete region;
}

int farseal_region_send(farseal_region* region, const char* name, const char* url, unsigned flags) {
  return with_region(region, [&](farseal_region& own) {
    using farseal::handoff::Mode;
    if (name == nullptr || url == nullptr) fail("the receiver's name or address is NULL");
    if ((flags & ~(FARSEAL_SEND_READ_ONLY_COPY | FARSEAL_SEND_MOVE_PAGES)) != 0) fail("a flag is unknown");
    own.monitor->send(*own.region, {name, url},
                      (flags & FARSEAL_SEND_READ_ONLY_COPY) != 0 ? Mode::read_only_copy : Mode::transfer,
                      (flags & FARSEAL_SEND_MOVE_PAGES) == 0);
  });
}

int farseal_region_receive(farseal_region* region, uint64_t timeout_ns) {
  return with_region(region, [&](farseal_region& own) { own.monitor->receive(own.region, timeout_ns); });
}

int farseal_region_resolve(farseal_region* region) {
  return with_region(region, [](farseal_region& own) { own.monitor->resolve(*own.region); });
}

int farseal_region_describe(farseal_region* region, farseal_region_facts* facts) {
  return with_region(region, [&](farseal_region& handle) {
    if (facts == nullptr) fail("the place for the facts is NULL");
    Region& own = *handle.region;
    const bool holds_bytes = own.state() == Region::State::valid || own.state() == Region::State::read_only;
    *facts = {holds_bytes ? own.bytes().data() : nullptr,
              holds_bytes ? own.bytes().size() : 0,
              static_cast<int>(own.state()),
              own.doubt ? 1 : 0,
              own.address.node,
              own.address.number,
              own.sender.c_str(),
              reinterpret_cast<farseal_pager*>(&own.runtime())};
  });
}
