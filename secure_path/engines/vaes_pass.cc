// Everything that needs AVX2, VAES and VPCLMULQDQ.
#include "secure_path/engines/fused_pass.h"
#include "secure_path/engines/passes.h"

namespace farseal::secure {

void vaes_seal(const KeySchedule& schedule, Tweak tweak, const u8* page, u8* sealed) {
  run_fused_pass<TwoLanes, Direction::seal>(schedule, tweak, page, sealed);
}

bool vaes_open(const KeySchedule& schedule, Tweak tweak, const u8* sealed, u8* page) {
  return run_fused_pass<TwoLanes, Direction::open>(schedule, tweak, sealed, page);
}

}  // namespace farseal::secure
