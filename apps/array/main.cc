// array: each request reads one element of a far array of 64-bit integers, and does nothing else.
#include "apps/far_region.h"
#include "apps/program.h"
#include "apps/seeded_words.h"

namespace farseal::apps {
namespace {

class ArrayService final : public Service {
 public:
  ArrayService(farseal_pager* pager, const DataSet& data)
      : length_(round_up(data.bytes, sizeof(u64)) / sizeof(u64)), region_(pager, length_ * sizeof(u64)) {
    u64* elements = region_.as<u64>();
    for (u64 index = 0; index < length_; ++index) elements[index] = seeded_word(data.seed, index);
  }

 private:
  u64 items() const override { return length_; }
  u64 max_count(Operation operation) const override { return operation == Operation::read ? 1 : 0; }

  Answer answer(const Request& request, u8* body) const override {
    std::memcpy(body, region_.as<u64>() + request.index, sizeof(u64));
    return {Status::ok, sizeof(u64)};
  }

  u64 length_;
  FarRegion region_;
};

std::unique_ptr<Service> load(farseal_pager* pager, const DataSet& data) {
  return std::make_unique<ArrayService>(pager, data);
}

}  // namespace
}  // namespace farseal::apps

int main(int argc, char** argv) {
  return farseal::apps::run_program("array", argc, argv, farseal::apps::load);
}
