// rdma:// for the cluster in the kernel.
#include "fabric/roce/transport.h"

#include "unikernel/roce/host.h"

std::unique_ptr<farseal::fabric::Transport> farseal::fabric::make_verbs_transport(
    const Transport::Settings& /*settings*/) {
  return std::make_unique<roce::Transport<kernel::RoceHost>>(kernel::RoceHost::open());
}
