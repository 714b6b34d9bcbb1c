// Controls the fake libibverbs, librdmacm and libmlx5 of a program that is linked with `fake_rdma`.
//
// Both ends of each connection are in this process, and any thread may call anything. No packet or socket
// is involved. A loopback address belongs to the first NIC, and 192.0.2.N to the Nth. Requests run when their
// completion queue is polled, and a WRITE with no fence overtakes the READs before it, as it may.
#pragma once

#include <string>
#include <vector>

#include "base/bytes.h"

namespace farseal::fake_rdma {

enum class Flaw : u8 {
  none,
  crc_high_byte_first,       // its bytes differ in the CRC only
  reversed_tweak,            // its cipher differs
  short_tweak,               // it ignores the high four bytes of each half
  misses_bad_crc,            // it reports none
  drops_pad,                 // a READ does not store an unfinished signature block
  refuses_unfinished_block,  // with an error completion
  garbles_unfinished_block,  // so that the responder refuses the request
  hangs_on_unfinished_block,
  refuses_mkey_with_both,  // a signature and a cipher
  wears_mkey_out,          // it ignores the cipher of every configure after an mkey's sixth
  ignores_key_tag,
  mkey_check_einval,  // rdma-core 44.0's answer to a bad CRC
};

struct Nic {
  enum class Kind : u8 { plain, iwarp, mlx5_without_devx, mlx5_without_crypto, single_block, multi_block };

  Kind kind = Kind::single_block;
  bool crc64 = true;
  bool wrapped_only = false;
  u16 failed_selftests = 0;
  Flaw flaw = Flaw::none;
  int reads_sent = 16;  // at once, by one queue pair
  int reads_served = 16;
  bool port_up = true;
  bool has_windows = true;
  int registration_error = 0;  // the errno with which it refuses every region
};

// What every wrapped-only NIC holds. Import KEK 6 is these 16 bytes and the next 16 that count up.
inline constexpr const char* nic_keys_text =
    "format 1\n"
    "credential-id 3\n"
    "credential 404142434445464748494a4b4c4d4e4f505152535455565758595a5b5c5d5e5f6061626364656667\n"
    "import-kek-id 5\n"
    "import-kek a0a1a2a3a4a5a6a7a8a9aaabacadaeaf\n";

// Makes these the machine's NICs, called fake0, fake1 and so on, and undoes every other control. Nothing may
// be open. Until then the NICs are those that $FAKE_RDMA lists (see world.cc), or one default Nic.
void install(const std::vector<Nic>& nics);
// Adds one more, whatever is open.
void plug_in(const Nic& nic);

void limit_locked_memory(size_t bytes);
// Makes the census count the plain transfers whose local bytes lie there.
void watch(std::span<const u8> memory);
// While stalled, no request runs.
void stall(bool stalled);
// Runs every posted request now, as a NIC would unasked.
void run_requests();
// Puts every queue pair that serves remote access in error, and tells nobody.
void break_responders();

// Rules that were broken, though the real libraries would have returned no error, or one that nobody reads.
// Each is also printed. Taking them clears them.
std::vector<std::string> take_violations();

struct Census {
  size_t objects = 0;  // of every kind, still open
  size_t keys = 0;
  size_t remote_regions = 0;
  size_t bound_windows = 0;
  size_t locked_bytes = 0;

  // Since install().
  size_t registrations = 0;
  size_t doorbells = 0;
  size_t fences = 0;
  size_t completions = 0;
  size_t encrypted_transfers = 0;
  size_t signed_transfers = 0;  // those of them whose CRC the NIC made or checked
  size_t watched_transfers = 0;
  size_t signaled_configures = 0;
  size_t lone_configures = 0;  // whose doorbell had no transfer through their mkey
  size_t mkeys_used = 0;
};
Census census();

}  // namespace farseal::fake_rdma
