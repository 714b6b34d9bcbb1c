#include "unikernel/files/missing_paths.h"

#include "unikernel/machine/launcher_device.h"

namespace farseal::kernel {
namespace {

// A program that polls for one file must not push all others out of the ring.
struct Noted {
  u64 hash;
  u64 position;
};
std::array<Noted, 256> recent;

u64 hash_of(const Folder& folder, std::string_view rest) {
  u64 hash = reinterpret_cast<u64>(&folder);
  for (const char each : rest) hash = (hash ^ static_cast<u8>(each)) * 0x100'0000'01b3;  // FNV-1a's step
  return hash;
}

}  // namespace

void note_missing(Folder& folder, std::string_view rest) {
  if (!has_launcher() || folder.is_fixed() || folder.is_removed()) return;
  launch::MissingPaths& missing = shared_block().missing_paths;
  const u64 hash = hash_of(folder, rest);
  Noted& noted = recent[(hash >> 32 ^ hash) % recent.size()];
  if (noted.hash == hash && missing.written - noted.position < launch::MissingPaths::ring_bytes / 2) return;
  Buffer path = folder.path();
  path.append("/");
  path.append(rest);
  if (path.failed()) return;
  noted = {hash, missing.written};
  missing.add(path.text());
}

}  // namespace farseal::kernel
