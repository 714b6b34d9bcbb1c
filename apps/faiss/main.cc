// faiss: nearest-neighbour search on an unpatched FAISS whose inverted lists are in far memory.
#include "apps/faiss/far_lists.h"
#include "apps/faiss/vector_index.h"
#include "apps/program.h"

namespace farseal::apps {
namespace {

// Untouched room costs nothing, and spares most lists a move.
constexpr u64 list_room_over_mean = 3;

class FaissService final : public Service {
 public:
  FaissService(farseal_pager* pager, const IndexPlan& plan)
      : index_(plan, [&](size_t lists, size_t vector_bytes) {
          return std::make_unique<FarLists>(pager, lists, vector_bytes,
                                            list_room_over_mean * plan.expected_vectors / lists);
        }) {}

 private:
  u64 items() const override { return 1; }
  u64 max_count(Operation operation) const override {
    return operation == Operation::search ? index_.dimension() : 0;
  }

  Answer search(std::span<const float> query, u8* body) const override {
    const Neighbours nearest = index_.search(query);
    std::memcpy(body, &nearest, sizeof(nearest));
    return {Status::ok, sizeof(nearest)};
  }

  VectorIndex index_;
};

}  // namespace
}  // namespace farseal::apps

int main(int argc, char** argv) {
  using namespace farseal::apps;
  IndexOptions options;
  const auto load = [&](farseal_pager* pager, const DataSet& data) {
    return std::make_unique<FaissService>(pager, options.plan(data));
  };
  return run_program("faiss", argc, argv, load, options.flags());
}
