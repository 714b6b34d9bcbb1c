#include "apps/faiss/synthetic_vectors.h"

#include "apps/seeded_words.h"

namespace farseal::apps {
namespace {

constexpr size_t components = 128;
constexpr size_t clusters = 1024;
constexpr int directions = 8;
constexpr int longest_step = 13;  // along each direction
constexpr int noise_bits = 5;
constexpr int lowest_noise = -(1 << noise_bits) / 2;
static_assert(directions * longest_step - lowest_noise <= 128);

enum Stream : u8 { signs, steps, base_vectors, query_vectors };

// The centres span only a few directions. With independent components they would all be equally far
// apart, unlike real descriptors, and k-means would find no cells of similar size.
std::vector<u8> make_centres(u64 seed) {
  const u64 sign_seed = seeded_word(seed, signs);
  const u64 step_seed = seeded_word(seed, steps);
  std::vector<u8> centres(clusters * components, 128);
  for (size_t cluster = 0; cluster < clusters; ++cluster) {
    for (int direction = 0; direction < directions; ++direction) {
      const u64 draw = seeded_word(step_seed, cluster * directions + direction);
      const int step = static_cast<int>(draw % (2 * longest_step + 1)) - longest_step;
      for (size_t at = 0; at < components; ++at) {
        centres[cluster * components + at] +=
            (seeded_word(sign_seed, at) >> direction & 1) != 0 ? step : -step;
      }
    }
  }
  return centres;
}

}  // namespace

SyntheticVectors::SyntheticVectors(u64 seed, Role role)
    : centres_(make_centres(seed)),
      stream_seed_(seeded_word(seed, role == Role::base ? base_vectors : query_vectors)) {}

size_t SyntheticVectors::dimension() const { return components; }

std::vector<float> SyntheticVectors::read(size_t most) {
  std::vector<float> vectors(most * components);
  for (size_t start = 0; start < vectors.size(); start += components) {
    const u8* centre = &centres_[seeded_word(stream_seed_, position_++) % clusters * components];
    u64 noise = 0;
    for (size_t at = 0; at < components; ++at, noise >>= noise_bits) {
      if (at % 8 == 0) noise = seeded_word(stream_seed_, position_++);
      vectors[start + at] =
          static_cast<float>(centre[at] + lowest_noise + static_cast<int>(noise % (1 << noise_bits)));
    }
  }
  return vectors;
}

}  // namespace farseal::apps
