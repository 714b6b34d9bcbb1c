#include "crypto/page_mac.h"

namespace farseal::secure {

Block PageMac::tag(const u8* page) const {
  using Wide = unsigned __int128;
  Wide first = 0;
  Wide second = 0;
  const u64* key = key_.words.data();
#pragma GCC unroll 4
  for (size_t offset = 0; offset < page_bytes; offset += 2 * sizeof(u64), key += 2) {
    u64 even = 0;
    u64 odd = 0;
    __builtin_memcpy(&even, page + offset, sizeof(even));
    __builtin_memcpy(&odd, page + offset + sizeof(even), sizeof(odd));
    first += Wide{even + key[0]} * (odd + key[1]);
    second += Wide{even + key[2]} * (odd + key[3]);
  }
  const std::array sums{first, second};
  return cmac_.tag({reinterpret_cast<const u8*>(sums.data()), sizeof(sums)});
}

}  // namespace farseal::secure
