// A NIC's timing as people type it: `paper`, `offload=1us,pcie=0.9us,rate=100G` or `paper,offload=2us`.
#pragma once

#include <string_view>

#include "base/text.h"
#include "fabric/rnic/nic_model.h"

namespace farseal::launch {

// `text` is in lower case. Returns what is wrong, to follow the option's name, or nothing if all is well.
[[nodiscard]] Text parse_nic_model(std::string_view text, rnic::NicModel& model);

}  // namespace farseal::launch
