// A modelled page is one word, and its sealed form is that word with a check of it and its tweak. Nothing is
// secret, but a page that is misplaced or stale fails to open, as it would under the real cipher.
#pragma once

#include "apps/seeded_words.h"
#include "crypto/cpu_engine.h"
#include "model/costs.h"
#include "model/timeline.h"

namespace farseal::model {

struct SealedToken {
  u64 word;
  u64 check;

  static SealedToken of(u64 word, secure::Tweak tweak) {
    return {word, apps::seeded_word(apps::seeded_word(word, tweak.page_id), tweak.version)};
  }
  bool is_intact(secure::Tweak tweak) const { return check == of(word, tweak).check; }
};

inline u64& word_at(u8* page) { return *reinterpret_cast<u64*>(page); }

class TokenCipher final : public secure::CpuEngine {
 public:
  TokenCipher(Timeline& timeline, const Costs& costs) : timeline_(timeline), costs_(costs) {}

  const char* name() const override { return "token"; }
  void seal(const secure::PageKey& /*key*/, secure::Tweak tweak, const u8* page, u8* sealed) override {
    timeline_.work(costs_.cipher);
    *reinterpret_cast<SealedToken*>(sealed) = SealedToken::of(*reinterpret_cast<const u64*>(page), tweak);
  }
  bool open(const secure::PageKey& /*key*/, secure::Tweak tweak, const u8* sealed, u8* page) override {
    timeline_.work(costs_.cipher);
    const auto& token = *reinterpret_cast<const SealedToken*>(sealed);
    word_at(page) = token.word;
    return token.is_intact(tweak);
  }

 private:
  Timeline& timeline_;
  const Costs& costs_;
};

}  // namespace farseal::model
