// Owns one far region.
#pragma once

#include <stdexcept>

#include "base/bytes.h"
#include "farseal.h"

namespace farseal::apps {

class FarRegion {
 public:
  // Throws if the region cannot be mapped.
  FarRegion(farseal_pager* pager, size_t bytes) : pager_(pager), start_(farseal_map(pager, bytes)) {
    if (start_ == nullptr) throw std::runtime_error(farseal_error());
  }
  FarRegion(const FarRegion&) = delete;
  FarRegion& operator=(const FarRegion&) = delete;
  ~FarRegion() { farseal_unmap(pager_, start_); }

  template <typename Element>
  Element* as() const {
    return static_cast<Element*>(start_);
  }

 private:
  farseal_pager* pager_;
  void* start_;
};

}  // namespace farseal::apps
