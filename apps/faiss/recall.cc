#include "apps/faiss/recall.h"

#include <faiss/utils/distances.h>

#include <algorithm>
#include <queue>

#include "apps/faiss/vector_block.h"
#include "apps/faiss/vector_file.h"

namespace farseal::apps {
namespace {

using std::to_string;

constexpr size_t longest_truth_row = 1 << 20;

// A query's nearest vectors so far, with their distances. The farthest is on top.
using Nearest = std::priority_queue<std::pair<float, const float*>>;

void offer(Nearest& nearest, float distance, const float* vector) {
  if (nearest.size() == search_neighbours) {
    if (distance >= nearest.top().first) return;
    nearest.pop();
  }
  nearest.emplace(distance, vector);
}

std::vector<Nearest> true_neighbours(const VectorIndex& index, std::span<const float> queries) {
  const size_t dimension = index.dimension();
  const faiss::InvertedLists& lists = index.lists();
  std::vector<Nearest> nearest(queries.size() / dimension);
  for (size_t list = 0; list < lists.nlist; ++list) {
    const std::span vectors(reinterpret_cast<const float*>(lists.get_codes(list)),
                            lists.list_size(list) * dimension);
    for (size_t start = 0; start < vectors.size(); start += VectorBlock::capacity * dimension) {
      const VectorBlock block(vectors.subspan(start), dimension);
      for (size_t query = 0; query < nearest.size(); ++query) {
        const VectorBlock::Distances distances = block.squared_distances(&queries[query * dimension]);
        for (size_t at = 0; at < block.size(); ++at)
          offer(nearest[query], distances[at], &vectors[start + at * dimension]);
      }
    }
  }
  return nearest;
}

// Measured again by FAISS, so that it is rounded as the answers' distances are.
float farthest_distance(Nearest nearest, const float* query, size_t dimension) {
  float farthest = 0;
  for (; !nearest.empty(); nearest.pop()) {
    farthest = std::max(farthest, faiss::fvec_L2sqr(query, nearest.top().second, dimension));
  }
  return farthest;
}

}  // namespace

double recall_by_brute_force(const VectorIndex& index, std::span<const float> queries,
                             std::span<const Neighbours> answers, bool queries_are_from_base) {
  const std::vector<Nearest> truths = true_neighbours(index, queries);
  size_t found = 0;
  size_t wanted = 0;
  for (size_t query = 0; query < truths.size(); ++query) {
    wanted += truths[query].size();
    const float limit =
        farthest_distance(truths[query], &queries[query * index.dimension()], index.dimension());
    for (const float distance : answers[query].distances) found += distance <= limit ? 1 : 0;
    if (!queries_are_from_base) continue;
    --wanted;
    if (answers[query].distances[0] == 0) --found;
  }
  return wanted == 0 ? 1 : static_cast<double>(found) / static_cast<double>(wanted);
}

GroundTruth::GroundTruth(const std::string& path, size_t queries) : path_(path) {
  VectorFile file(path, format_of_path(path), longest_truth_row);
  if (file.dimension() < search_neighbours) {
    throw std::runtime_error(path + " has the dimension " + to_string(file.dimension()) +
                             ", and recall needs " + to_string(search_neighbours) +
                             " neighbours of each query");
  }
  for (size_t query = 0; query < queries; ++query) {
    const std::vector<int32_t> row = file.read_integers();
    if (row.empty()) {
      throw std::runtime_error(path + " has " + to_string(query) + " rows for " + to_string(queries) +
                               " queries");
    }
    ids_.insert(ids_.end(), row.begin(), row.begin() + search_neighbours);
  }
}

double GroundTruth::recall(const VectorIndex& index, std::span<const Neighbours> answers) const {
  size_t found = 0;
  for (size_t at = 0; at < ids_.size(); ++at) {
    const i64 id = ids_[at];
    if (id < 0 || static_cast<u64>(id) >= index.vectors()) {
      throw std::runtime_error(path_ + " is the ground truth of another base: it names vector " +
                               to_string(id) + ", and " + to_string(index.vectors()) + " were loaded");
    }
    const auto& answered = answers[at / search_neighbours].ids;
    found += std::count(answered.begin(), answered.end(), id);
  }
  return static_cast<double>(found) / static_cast<double>(ids_.size());
}

}  // namespace farseal::apps
