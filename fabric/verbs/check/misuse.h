// Requests that a NIC should refuse, though no manual says with what status. Paging makes none of them.
#pragma once

#include "fabric/verbs/crypto_nic.h"

namespace farseal::verbs {

enum class Misuse : u8 { bad_length, wrong_key_tag, bad_invalidate };

// Makes the request on a queue pair of its own. Returns how it was refused, or nothing if it succeeded.
std::optional<std::string> refusal_of(Misuse misuse, const Device& device, ibv_pd* domain,
                                      const CryptoNic& nic);

}  // namespace farseal::verbs
