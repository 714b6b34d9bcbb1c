// A real memory node in this process, and the options that reach it.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "farseal.h"
#include "memnode/daemon.h"

namespace farseal::test {

using Remote = std::unique_ptr<farseal_remote, decltype(&farseal_remote_close)>;

inline std::string refusal(int result) { return result == -1 ? farseal_error() : "none"; }

class NodeFixture : public testing::Test {
 protected:
  static constexpr u64 pool_bytes = 16 * mib;

  NodeFixture() { options.memnodes = url.c_str(); }
  Remote open(size_t chunk_bytes) {
    return {farseal_remote_open(&options, chunk_bytes), farseal_remote_close};
  }
  u64 held_bytes() const { return pool_bytes - node->store().ledger.free_bytes(); }
  std::span<u8> pool() const { return node->store().pool.bytes(); }

  std::optional<memnode::Daemon> node{std::in_place,
                                      memnode::Daemon::Settings{"tcp://127.0.0.1:0", pool_bytes}};
  std::string url = node->url();
  farseal_options options = FARSEAL_OPTIONS_INIT;
};

}  // namespace farseal::test
