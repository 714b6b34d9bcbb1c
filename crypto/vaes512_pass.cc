// Everything that needs AVX-512 as well as VAES and VPCLMULQDQ.
#include "crypto/fused_pass.h"
#include "crypto/passes.h"

namespace farseal::secure {

void vaes512_xts_seal(const KeySchedule& schedule, Tweak tweak, const u8* page, u8* sealed) {
  run_pass<FusedPass, FourLanes, Direction::seal>(schedule, tweak, page, sealed);
}

bool vaes512_xts_open(const KeySchedule& schedule, Tweak tweak, const u8* sealed, u8* page) {
  return run_pass<FusedPass, FourLanes, Direction::open>(schedule, tweak, sealed, page);
}

}  // namespace farseal::secure
