// Everything that needs AVX2, VAES and VPCLMULQDQ.
#include "crypto/fused_pass.h"
#include "crypto/gcm_pass.h"
#include "crypto/passes.h"

namespace farseal::secure {

void vaes_xts_seal(const KeySchedule& schedule, Tweak tweak, const u8* page, u8* sealed) {
  run_pass<FusedPass, TwoLanes, Direction::seal>(schedule, tweak, page, sealed);
}

bool vaes_xts_open(const KeySchedule& schedule, Tweak tweak, const u8* sealed, u8* page) {
  return run_pass<FusedPass, TwoLanes, Direction::open>(schedule, tweak, sealed, page);
}

void vaes_gcm_seal(const KeySchedule& schedule, Tweak tweak, const u8* page, u8* sealed) {
  run_pass<GcmPass, TwoLanes, Direction::seal>(schedule, tweak, page, sealed);
}

bool vaes_gcm_open(const KeySchedule& schedule, Tweak tweak, const u8* sealed, u8* page) {
  return run_pass<GcmPass, TwoLanes, Direction::open>(schedule, tweak, sealed, page);
}

}  // namespace farseal::secure
