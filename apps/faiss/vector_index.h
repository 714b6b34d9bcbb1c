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

  size_t dimension() const { return index_->d; }
  u64 vectors() const { return index_->ntotal; }
  size_t nprobe() const { return index_->nprobe; }
  const faiss::InvertedLists& lists() const { return *index_->invlists; }

 private:
  faiss::IndexFlatL2 centroids_;
  std::unique_ptr<faiss::IndexIVFFlat> index_;
};

}  // namespace farseal::apps
