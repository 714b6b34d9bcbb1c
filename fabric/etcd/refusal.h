#pragma once

#include <stdexcept>

#include "base/text.h"

namespace farseal::pool {

// A failure that lasts until somebody corrects a certificate, a password or a role, unlike an outage.
struct Refusal : std::runtime_error {
  template <typename... Parts>
  explicit Refusal(const Parts&... parts) : std::runtime_error(BoundedText<1024>(parts...).c_str()) {}
};

}  // namespace farseal::pool
