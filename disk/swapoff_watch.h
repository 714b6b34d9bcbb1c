// Linux gives up for good a page that swapoff cannot read, so then a read has to outlast any outage.
#pragma once

#include "base/text.h"

namespace farseal::disk {

// Pauses and gives true if root is running `swapoff`, of any device, and nothing is at the path `give_up`.
// A shutdown's last swapoff does not count. It allocates nothing, and reads no file of /proc that could wait
// for a swapped page.
bool insist_during_swapoff(const char* give_up, const Text& cause);

}  // namespace farseal::disk
