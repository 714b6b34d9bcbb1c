#include "dilos/freshness/tree.h"

namespace farseal::freshness {

secure::Block mac_of(const secure::Cmac& key, u64 number, u64 counter, const Node& node) {
  constexpr u64 format = 1;
  const struct {
    u64 format, number, counter;
    Node node;
  } covered{format, number, counter, node};
  static_assert(sizeof(covered) == 160);
  return key.tag({reinterpret_cast<const u8*>(&covered), sizeof(covered)});
}

}  // namespace farseal::freshness
