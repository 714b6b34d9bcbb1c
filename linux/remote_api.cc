// The farseal_remote calls of include/farseal.h.
#include <variant>

#include "crypto/gcrypt/engine.h"
#include "fabric/blocks/sealed_blocks.h"
#include "launch/linux_options.h"

namespace secure = farseal::secure;
using farseal::fabric::RemoteMemory;
using farseal::fabric::SealedBlocks;
using farseal::posix::fail;
using farseal::posix::or_error;

struct farseal_remote {
  using Memory = std::variant<SealedBlocks, RemoteMemory>;

  Memory memory;
  pid_t owner = getpid();
};

namespace {

template <typename Call>
int with_memory(farseal_remote* remote, Call call) {
  return or_error(-1, [&] {
    if (remote == nullptr) fail("the remote memory is NULL");
    if (remote->owner != getpid()) fail("a child of fork() cannot use its parent's remote memory");
    std::visit(call, remote->memory);
    return 0;
  });
}

// Null for "none".
secure::CpuEngine* engine_for(secure::Crypto crypto) {
  // Blocks do not pass through the RNIC.
  if (secure::Route{crypto}.may_offload()) return &secure::require_cpu_engine();
  const auto [route, refusal] = secure::choose_route(crypto, secure::gcrypt_engine, false);
  if (refusal != nullptr) fail("the ", name_of(crypto), " engine cannot work here: ", refusal);
  return route.cpu;
}

farseal_remote::Memory open_memory(const farseal::launch::Options& options, size_t chunk_bytes) {
  const std::string node(options.text("memnode"));
  if (node.empty() || node.find(',') != node.npos || options.is_given("pool") ||
      options.number("replicas") > 1)
    fail("remote memory is on one node: name it in `memnodes`, with no pool or replicas");
  const RemoteMemory::Settings settings{
      .node = node,
      .credential = std::string(options.text("credential")),
      .timeout_ns = options.number("timeout"),
      .outage_ns = options.outage_ns(),
      .chunk_bytes = chunk_bytes != 0 ? chunk_bytes : 16 * farseal::kib,
      .allocation = options.choice<farseal::fabric::Allocation>("allocation"),
  };
  const auto cipher = options.choice<secure::Cipher>("cipher");
  secure::CpuEngine* engine = engine_for(options.choice<secure::Crypto>("crypto"));
  if (engine == nullptr) return farseal_remote::Memory(std::in_place_type<RemoteMemory>, settings);
  return farseal_remote::Memory(std::in_place_type<SealedBlocks>, settings,
                                farseal::fabric::BlockSealer::Settings{*engine, cipher});
}

}  // namespace

farseal_remote* farseal_remote_open(const farseal_options* options, size_t chunk_bytes) {
  return or_error<farseal_remote*>(nullptr, [&] {
    if (options == nullptr) fail("the options are NULL");
    return new farseal_remote{open_memory(farseal::launch::options_from(*options), chunk_bytes)};
  });
}

void farseal_remote_close(farseal_remote* remote) {
  if (remote != nullptr && remote->owner == getpid()) delete remote;
}

int farseal_remote_allocate(farseal_remote* remote, size_t bytes, uint64_t* block) {
  return with_memory(remote, [&](auto& memory) {
    if (block == nullptr) fail("the place for the block's number is NULL");
    *block = memory.allocate(bytes);
  });
}

int farseal_remote_free(farseal_remote* remote, uint64_t block) {
  return with_memory(remote, [&](auto& memory) { memory.free(block); });
}

int farseal_remote_transfer(farseal_remote* remote, const farseal_access* accesses, size_t count) {
  return with_memory(remote, [&](auto& memory) {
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
