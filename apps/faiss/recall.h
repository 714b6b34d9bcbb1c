// Recall@10: the share of the queries' true ten nearest neighbours that their answers hold.
#pragma once

#include "apps/faiss/vector_index.h"

namespace farseal::apps {

// Compares each query with every vector. A tie with the true tenth neighbour counts as found. A query
// that is one of the base's vectors always finds itself, so only its other neighbours are counted.
double recall_by_brute_force(const VectorIndex& index, std::span<const float> queries,
                             std::span<const Neighbours> answers, bool queries_are_from_base);

// Row n of an .ivecs file has the ids of query n's neighbours, nearest first.
class GroundTruth {
 public:
  // Throws if the file does not cover that many queries.
  GroundTruth(const std::string& path, size_t queries);

  // Throws if the file names a vector that the index does not have.
  double recall(const VectorIndex& index, std::span<const Neighbours> answers) const;

 private:
  std::string path_;
  std::vector<int32_t> ids_;  // search_neighbours for each query
};

}  // namespace farseal::apps
