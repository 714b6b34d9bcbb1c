// FAISS's IVF-Flat index, built in one pass over its base, with the same bits on every host.
#pragma once

#include <faiss/IndexFlat.h>
#include <faiss/IndexIVFFlat.h>

#include <span>

#include "apps/faiss/index_plan.h"
#include "apps/protocol.h"

namespace farseal::apps {

class VectorIndex {
 public:
  using ListMaker = std::function<std::unique_ptr<faiss::InvertedLists>(size_t lists, size_t vector_bytes)>;

  // A vector's id is its position in the base.
  VectorIndex(const IndexPlan& plan, const ListMaker& make_lists);

  // Safe on many threads at once. It starts none.
  Neighbours search(std::span<const float> query) const;

  // The vectors as the lists hold them and as a search compares them: scaled, for the cosine.
  std::vector<float> prepared(std::vector<float> vectors) const;

  Metric metric() const { return metric_; }
  size_t dimension() const { return index_->d; }
  u64 vectors() const { return index_->ntotal; }
  size_t nprobe() const { return index_->nprobe; }
  const faiss::InvertedLists& lists() const { return *index_->invlists; }

 private:
  Metric metric_;
  faiss::IndexFlat centroids_;
  std::unique_ptr<faiss::IndexIVFFlat> index_;
};

}  // namespace farseal::apps
