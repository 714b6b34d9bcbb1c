// Endless seeded vectors in clusters, with SIFT's shape: 128 whole numbers from 0 to 255.
#pragma once

#include "apps/faiss/vector_source.h"

namespace farseal::apps {

class SyntheticVectors final : public VectorSource {
 public:
  // Both are drawn from the same clusters.
  enum class Role : u8 { base, queries };

  SyntheticVectors(u64 seed, Role role);

  size_t dimension() const override;
  std::optional<u64> count() const override { return std::nullopt; }
  std::vector<float> read(size_t most) override;

 private:
  std::vector<u8> centres_;
  u64 stream_seed_;
  u64 position_ = 0;
};

}  // namespace farseal::apps
