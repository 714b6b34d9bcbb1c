// Requests for farseal_serve(). They come through the launcher's packet queue or, if there is a NIC, over
// UDP.
#pragma once

#include "adios/mailbox.h"

namespace farseal::kernel {

void start_serving(u16 port);
// Null for a core that is not a worker.
adios::Mailbox* mailbox_of(size_t core);
// Ties the current thread to a worker. It must not hold the kernel lock.
void join_workers();

void poll_request_port();

}  // namespace farseal::kernel
