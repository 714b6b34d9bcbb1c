// Frames arrive without the kernel lock, so the program's sockets hear of them later.
#pragma once

#include "unikernel/support/list.h"

namespace farseal::kernel {

class Observer {
 public:
  // Something may have changed. It needs the kernel lock and the network's.
  virtual void refresh() = 0;

  Link<Observer> link;

 protected:
  ~Observer() = default;
};

// These two need the network's lock. A null observer is nobody.
void refresh_later(Observer* observer);
void forget_observer(Observer& observer);

// Whether any observer awaits refresh_internet_sockets(), which needs the kernel lock.
bool network_has_news();
void refresh_internet_sockets();

}  // namespace farseal::kernel
