// What a container or a systemd unit must allow `farseal run`, and the advice that names the setting.
#pragma once

#include <string>
#include <string_view>

namespace farseal::run {

// Whether the command is the process that a service manager started. The first call must come before
// the first fork.
bool is_service();

// Throws a message that names each missing privilege and forbidden system call. A filter may kill for a call,
// so this comes before any of those calls.
void require_permissions();

// Advice is empty, or starts with a full stop. This is for a system call of ours that was refused.
const char* advice_on_refusal();
// For the limit or setting that an error's message points to.
std::string advice_on_error(std::string_view message);
// Whether an error's message names the limit on descriptors as its cause.
bool is_out_of_descriptors(std::string_view message);

// How to provide /dev/userfaultfd, which could not be opened for this reason.
std::string advice_on_device(int error);

}  // namespace farseal::run
