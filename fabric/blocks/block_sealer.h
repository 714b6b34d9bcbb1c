// The keys and write versions of one farseal_remote, and the sealing of its pages in page format 1.
#pragma once

#include <array>
#include <vector>

#include "base/posix/mapping.h"
#include "crypto/cpu_engine.h"

namespace farseal::fabric {

// What trusted memory keeps of a sealed page. The memory node stores only the 4,096 bytes before the trailer,
// so pages fit its chunks exactly.
struct PageSeal {
  u64 version = 0;  // 0 for a page that was never written
  std::array<u8, secure::trailer_bytes> trailer{};
};

// Only one thread at a time may call a BlockSealer. Each sealing takes a new version, whatever page it is for
// and whether or not its bytes are ever sent. So the version alone is the tweak, and tells a page from all
// others, old or freed.
class BlockSealer {
 public:
  struct Settings {
    secure::CpuEngine& engine;
    secure::Cipher cipher = secure::Cipher::xts_crc64;
    u64 seals_per_key = secure::default_seals_per_epoch;
  };

  // The constructor and seal() throw if they need a new key and cannot lock it in memory.
  explicit BlockSealer(const Settings& settings);
  ~BlockSealer();
  BlockSealer(const BlockSealer&) = delete;
  BlockSealer& operator=(const BlockSealer&) = delete;

  // `sealed` must have room for secure::sealed_bytes. Only its first page_bytes go to the memory node.
  PageSeal seal(const u8* page, u8* sealed);
  // `sealed` is as for seal(). After false, `page` may hold unverified bytes.
  [[nodiscard]] bool open(const PageSeal& seal, u8* sealed, u8* page);

 private:
  void add_key();
  const secure::PageKey& key_for(u64 version) const;
  secure::Tweak tweak_for(u64 version) const { return {.version = version % settings_.seals_per_key}; }

  const Settings settings_;
  std::vector<posix::Mapping> keys_;  // a PageKey in each; only the last one seals
  u64 last_version_ = 0;
};

}  // namespace farseal::fabric
