#include "fabric/blocks/block_sealer.h"

#include <sys/random.h>

#include "base/posix/error.h"

namespace farseal::fabric {

using secure::PageKey;

BlockSealer::BlockSealer(const Settings& settings) : settings_(settings) { add_key(); }

BlockSealer::~BlockSealer() {
  for (const posix::Mapping& memory : keys_) reinterpret_cast<PageKey*>(memory.data())->wipe();
  settings_.engine.forget_keys();
}

void BlockSealer::add_key() {
  keys_.reserve(keys_.size() + 1);  // so that no failure can drop a key unwiped
  posix::Mapping memory = posix::Mapping::secret(sizeof(PageKey) + secure::xts128_key_bytes);
  const std::span<u8> raw = memory.bytes().subspan(sizeof(PageKey), default_key_bytes(settings_.cipher));
  posix::checked(getrandom(raw.data(), raw.size(), 0), "get random bytes");
  const bool loaded = (new (memory.data()) PageKey)->load(raw, settings_.cipher);
  wipe(raw.data(), raw.size());
  if (!loaded) posix::fail("the random source is broken: it gave a key with two equal halves");
  keys_.push_back(std::move(memory));
}

const PageKey& BlockSealer::key_for(u64 version) const {
  return *reinterpret_cast<const PageKey*>(keys_[version / settings_.seals_per_key].data());
}

PageSeal BlockSealer::seal(const u8* page, u8* sealed) {
  if ((last_version_ + 1) / settings_.seals_per_key == keys_.size()) add_key();
  PageSeal result{++last_version_};
  settings_.engine.seal(key_for(result.version), tweak_for(result.version), page, sealed);
  copy_bytes({sealed + page_bytes, secure::trailer_bytes}, result.trailer.data());
  return result;
}

bool BlockSealer::open(const PageSeal& seal, u8* sealed, u8* page) {
  copy_bytes(seal.trailer, sealed + page_bytes);
  return settings_.engine.open(key_for(seal.version), tweak_for(seal.version), sealed, page);
}

}  // namespace farseal::fabric
