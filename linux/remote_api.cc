// The farseal_remote calls of include/farseal.h.
#include <variant>

#include "base/names.h"
#include "crypto/gcrypt/engine.h"
#include "fabric/blocks/sealed_blocks.h"
#include "launch/backend.h"
#include "linux/options.h"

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

secure::Cipher cipher_named(const char* name) {
  if (name == nullptr) return secure::Cipher::xts_crc64;
  if (const auto cipher = secure::parse_cipher(name)) return *cipher;
  fail("unknown cipher '", name, "': use one of xts-crc64, aes-gcm");
}

// Null for "none".
secure::CpuEngine* engine_named(const char* name) {
  if (name == nullptr) name = "auto";
  const auto crypto = farseal::parse_name<secure::Crypto>(secure::crypto_names, name);
  if (!crypto) fail("unknown crypto engine '", name, "': use one of auto, aesni, vaes, gcrypt, rnic, none");
  // Blocks do not pass through the RNIC.
  if (secure::Route{*crypto}.may_offload()) return &secure::require_cpu_engine();
  const auto [route, refusal] = secure::choose_route(*crypto, secure::gcrypt_engine, false);
  if (refusal != nullptr) fail("the ", name, " engine cannot work here: ", refusal);
  return route.cpu;
}

farseal_remote::Memory open_memory(const farseal_options& options, size_t chunk_bytes) {
  RemoteMemory::Settings settings{
      .node = options.memnodes,
      .credential = options.credential != nullptr ? options.credential : "",
      .chunk_bytes = chunk_bytes != 0 ? chunk_bytes : 16 * farseal::kib,
      .allocation = farseal::launch::allocation_named(options.allocation),
  };
  if (options.timeout_ns != 0) settings.timeout_ns = settings.outage_ns = options.timeout_ns;
  const secure::Cipher cipher = cipher_named(options.cipher);
  secure::CpuEngine* engine = engine_named(options.crypto);
  if (engine == nullptr) return farseal_remote::Memory(std::in_place_type<RemoteMemory>, settings);
  return farseal_remote::Memory(std::in_place_type<SealedBlocks>, settings,
                                farseal::fabric::BlockSealer::Settings{*engine, cipher});
}

}  // namespace

farseal_remote* farseal_remote_open(const farseal_options* options, size_t chunk_bytes) {
  return or_error<farseal_remote*>(nullptr, [&] {
    if (options == nullptr) fail("the options are NULL");
    const farseal_options whole = farseal::linux_host::with_later_fields(*options);
    if (whole.memnodes == nullptr || std::strchr(whole.memnodes, ',') != nullptr || whole.pool != nullptr ||
        whole.replicas > 1)
      fail("remote memory is on one node: name it in `memnodes`, with no pool or replicas");
    return new farseal_remote{open_memory(whole, chunk_bytes)};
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
