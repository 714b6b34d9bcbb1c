// Recall@10: the share of the queries' true ten nearest neighbours that their answers hold. An answer
// that is as near as the true tenth neighbour counts as found, whichever of several it names.
#pragma once

#include "apps/faiss/vector_index.h"

namespace farseal::apps {

// Compares each query with every vector. A query that is one of the base's vectors gets no credit for
// finding itself.
double recall_by_brute_force(const VectorIndex& index, std::span<const float> queries,
                             std::span<const Neighbours> answers, bool queries_are_from_base);

struct GroundTruth {
  std::string name;
  std::vector<u32> ids;  // search_neighbours for each query
};

// Throws if an answer is nearer than the truth allows, or if brute force is for one of `checked` queries.
double recall_by_ground_truth(const VectorIndex& index, std::span<const float> queries,
                              std::span<const Neighbours> answers, const GroundTruth& truth, size_t checked);

}  // namespace farseal::apps
