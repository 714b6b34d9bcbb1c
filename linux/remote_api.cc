// The farseal_remote calls of include/farseal.h.
#include "fabric/remote_memory.h"
#include "launch/rig.h"
#include "linux/options.h"

using farseal::fabric::RemoteMemory;
using farseal::posix::fail;
using farseal::posix::or_error;

struct farseal_remote {
  RemoteMemory memory;
  pid_t owner = getpid();
};

namespace {

template <typename Call>
int with_memory(farseal_remote* remote, Call call) {
  return or_error(-1, [&] {
    if (remote == nullptr) fail("the remote memory is NULL");
    if (remote->owner != getpid()) fail("a child of fork() cannot use its parent's remote memory");
    call(remote->memory);
    return 0;
  });
}

}  // namespace

farseal_remote* farseal_remote_open(const farseal_options* options, size_t chunk_bytes) {
  return or_error<farseal_remote*>(nullptr, [&] {
    if (options == nullptr) fail("the options are NULL");
    const farseal_options whole = farseal::linux_host::with_later_fields(*options);
    if (whole.memnodes == nullptr || std::strchr(whole.memnodes, ',') != nullptr || whole.pool != nullptr ||
        whole.replicas > 1)
      fail("remote memory is on one node: name it in `memnodes`, with no pool or replicas");
    return new farseal_remote{RemoteMemory({
        .node = whole.memnodes,
        .credential = whole.credential != nullptr ? whole.credential : "",
        .timeout_ns = whole.timeout_ns != 0 ? whole.timeout_ns : farseal::launch::default_timeout_ns,
        .chunk_bytes = chunk_bytes != 0 ? chunk_bytes : 16 * farseal::kib,
        .allocation = farseal::launch::allocation_named(whole.allocation),
    })};
  });
}

void farseal_remote_close(farseal_remote* remote) {
  if (remote != nullptr && remote->owner == getpid()) delete remote;
}

int farseal_remote_allocate(farseal_remote* remote, size_t bytes, uint64_t* block) {
  return with_memory(remote, [&](RemoteMemory& memory) {
    if (block == nullptr) fail("the place for the block's number is NULL");
    *block = memory.allocate(bytes);
  });
}

int farseal_remote_free(farseal_remote* remote, uint64_t block) {
  return with_memory(remote, [&](RemoteMemory& memory) { memory.free(block); });
}

int farseal_remote_transfer(farseal_remote* remote, const farseal_access* accesses, size_t count) {
  return with_memory(remote, [&](RemoteMemory& memory) {
    if (accesses == nullptr && count != 0) fail("the accesses are NULL");
    std::vector<RemoteMemory::Access> checked;
    checked.reserve(count);
    for (const farseal_access& access : std::span(accesses, count)) {
      if (access.data == nullptr && access.bytes != 0) fail("the bytes to read or write are NULL");
      checked.push_back({access.block,
                         access.offset,
                         {static_cast<farseal::u8*>(access.data), access.bytes},
                         access.writing != 0});
    }
    memory.transfer(checked);
  });
}

int farseal_remote_read(farseal_remote* remote, uint64_t block, uint64_t offset, void* data, size_t bytes) {
  const farseal_access access{block, offset, data, bytes, 0};
  return farseal_remote_transfer(remote, &access, 1);
}

int farseal_remote_write(farseal_remote* remote, uint64_t block, uint64_t offset, const void* data,
                         size_t bytes) {
  const farseal_access access{block, offset, const_cast<void*>(data), bytes, 1};
  return farseal_remote_transfer(remote, &access, 1);
}
