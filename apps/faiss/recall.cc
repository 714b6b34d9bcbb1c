#include "apps/faiss/recall.h"

#include <faiss/utils/distances.h>

#include <algorithm>
#include <cmath>
#include <queue>
#include <unordered_map>

#include "apps/faiss/vector_block.h"

namespace farseal::apps {
namespace {

using std::to_string;

// Vectors in the index's lists.
using Vectors = std::vector<const float*>;
// A query's nearest vectors so far, with their distances. The farthest is on top.
using Nearest = std::priority_queue<std::pair<float, const float*>>;

void offer(Nearest& nearest, float distance, const float* vector) {
  if (nearest.size() == search_neighbours) {
    if (distance >= nearest.top().first) return;
    nearest.pop();
  }
  nearest.emplace(distance, vector);
}

std::vector<Vectors> true_neighbours(const VectorIndex& index, std::span<const float> queries) {
  const size_t dimension = index.dimension();
  const faiss::InvertedLists& lists = index.lists();
  std::vector<Nearest> nearest(queries.size() / dimension);
  for (size_t list = 0; list < lists.nlist; ++list) {
    const std::span codes(reinterpret_cast<const float*>(lists.get_codes(list)),
                          lists.list_size(list) * dimension);
    for (size_t start = 0; start < codes.size(); start += VectorBlock::capacity * dimension) {
      const VectorBlock block(codes.subspan(start), dimension);
      for (size_t query = 0; query < nearest.size(); ++query) {
        const VectorBlock::Distances distances = block.distances(index.metric(), &queries[query * dimension]);
        for (size_t at = 0; at < block.size(); ++at)
          offer(nearest[query], distances[at], &codes[start + at * dimension]);
      }
    }
  }
  std::vector<Vectors> vectors(nearest.size());
  for (size_t query = 0; query < nearest.size(); ++query) {
    for (; !nearest[query].empty(); nearest[query].pop())
      vectors[query].push_back(nearest[query].top().second);
  }
  return vectors;
}

// As FAISS measures it, so that it is rounded as the answers' distances are. Less is nearer.
float distance_between(const VectorIndex& index, const float* query, const float* vector) {
  return index.metric() == Metric::l2 ? faiss::fvec_L2sqr(query, vector, index.dimension())
                                      : -faiss::fvec_inner_product(query, vector, index.dimension());
}

// Nearest first.
std::vector<float> distances_to(const VectorIndex& index, const float* query, const Vectors& vectors) {
  std::vector<float> distances;
  for (const float* vector : vectors) distances.push_back(distance_between(index, query, vector));
  std::ranges::sort(distances);
  return distances;
}

// Nearest first, without the places that were not filled.
std::vector<float> distances_in(const VectorIndex& index, const Neighbours& answer) {
  std::vector<float> distances;
  for (size_t at = 0; at < search_neighbours && answer.ids[at] >= 0; ++at)
    distances.push_back(index.metric() == Metric::l2 ? answer.distances[at] : -answer.distances[at]);
  return distances;
}

size_t count_found(const std::vector<float>& answered, const std::vector<float>& right) {
  return std::ranges::count_if(answered, [&](float distance) { return distance <= right.back(); });
}

// One pass over the lists, since a map of every id would take more memory than a small vector does.
std::vector<Vectors> find_named(const VectorIndex& index, const GroundTruth& truth) {
  std::unordered_map<i64, const float*> named;
  for (const u32 id : truth.ids) named[id] = nullptr;
  const faiss::InvertedLists& lists = index.lists();
  for (size_t list = 0; list < lists.nlist; ++list) {
    for (size_t at = 0; at < lists.list_size(list); ++at) {
      if (const auto found = named.find(lists.get_single_id(list, at)); found != named.end())
        found->second = reinterpret_cast<const float*>(lists.get_single_code(list, at));
    }
  }
  std::vector<Vectors> vectors(truth.ids.size() / search_neighbours);
  for (size_t at = 0; at < truth.ids.size(); ++at) {
    if (named[truth.ids[at]] == nullptr)
      throw std::runtime_error(truth.name + " names a vector that is not loaded");
    vectors[at / search_neighbours].push_back(named[truth.ids[at]]);
  }
  return vectors;
}

// Whoever made the truth rounded otherwise, and may have put two neighbours in the other order if their
// distances differ by less than this. Such errors grow with the vectors' lengths, and not with the distance.
double rounding_allowance(const VectorIndex& index, const float* query, const Vectors& named,
                          float distance) {
  const double own = faiss::fvec_norm_L2sqr(query, index.dimension());
  double longest = 0;
  for (const float* vector : named)
    longest = std::max<double>(longest, faiss::fvec_norm_L2sqr(vector, index.dimension()));
  const double scale = index.metric() == Metric::l2 ? own + longest : std::sqrt(own * longest);
  return std::clamp(1e-2 * std::abs(distance), 1e-6 * scale, 1e-4 * scale);
}

bool is_nearer(const std::vector<float>& found, const std::vector<float>& claimed, double allowance) {
  for (size_t at = 0; at < found.size(); ++at) {
    if (found[at] < claimed[at] - allowance) return true;
  }
  return false;
}

}  // namespace

double recall_by_brute_force(const VectorIndex& index, std::span<const float> queries,
                             std::span<const Neighbours> answers, bool queries_are_from_base) {
  const std::vector<float> prepared = index.prepared({queries.begin(), queries.end()});
  const std::vector<Vectors> truths = true_neighbours(index, prepared);
  size_t found = 0;
  size_t wanted = 0;
  for (size_t query = 0; query < truths.size(); ++query) {
    const size_t start = query * index.dimension();
    const std::vector<float> right = distances_to(index, &prepared[start], truths[query]);
    const std::vector<float> answered = distances_in(index, answers[query]);
    wanted += right.size();
    found += count_found(answered, right);
    // By inner product, a vector need not be among its own nearest.
    const float to_itself = distance_between(index, &prepared[start], &queries[start]);
    if (!queries_are_from_base || to_itself > right.back()) continue;
    --wanted;
    if (std::ranges::count(answered, to_itself) > 0 || count_found(answered, right) == right.size()) --found;
  }
  return wanted == 0 ? 1 : static_cast<double>(found) / static_cast<double>(wanted);
}

double recall_by_ground_truth(const VectorIndex& index, std::span<const float> queries,
                              std::span<const Neighbours> answers, const GroundTruth& truth, size_t checked) {
  const std::vector<float> prepared = index.prepared({queries.begin(), queries.end()});
  const std::vector<Vectors> named = find_named(index, truth);
  const std::vector<Vectors> exact = true_neighbours(
      index, std::span(prepared).first(std::min(checked, answers.size()) * index.dimension()));
  size_t found = 0;
  for (size_t query = 0; query < answers.size(); ++query) {
    const float* point = &prepared[query * index.dimension()];
    const std::vector<float> claimed = distances_to(index, point, named[query]);
    const std::vector<float> answered = distances_in(index, answers[query]);
    const std::vector<float> best =
        query < exact.size() ? distances_to(index, point, exact[query]) : answered;
    if (is_nearer(best, claimed, rounding_allowance(index, point, named[query], claimed.back()))) {
      throw std::runtime_error(truth.name +
                               " is the ground truth of other vectors, queries, --size or --metric: query " +
                               to_string(query) + " has nearer neighbours than it names, among the " +
                               to_string(index.vectors()) + " vectors that are loaded");
    }
    found += count_found(answered, claimed);
  }
  return static_cast<double>(found) / static_cast<double>(truth.ids.size());
}

}  // namespace farseal::apps
