#include "unikernel/process/credentials.h"

#include "unikernel/process/scheduling.h"
#include "unikernel/support/late.h"

namespace farseal::kernel {
namespace {

constexpr u64 file_capabilities = 1 << CAP_CHOWN | 1 << CAP_DAC_OVERRIDE | 1 << CAP_DAC_READ_SEARCH |
                                  1 << CAP_FOWNER | 1 << CAP_FSETID | 1 << CAP_LINUX_IMMUTABLE |
                                  1 << CAP_MKNOD | u64{1} << CAP_MAC_OVERRIDE;

constinit Late<Credentials> storage_for_root;
const Credentials* root;
bool have_ever_changed;

}  // namespace

const Credentials& credentials() {
  if (have_ever_changed) return current_thread().credentials;
  if (root == nullptr) root = &storage_for_root.construct();
  return *root;
}

Credentials& credentials_to_change() {
  have_ever_changed = true;
  return current_thread().credentials;
}

bool has_capability(int capability) { return (credentials().effective_capabilities >> capability & 1) != 0; }

void change_user(const Ids& user) {
  Credentials& own = credentials_to_change();
  const Ids old = std::exchange(own.user, user);
  if (old.includes(0) && !user.includes(0) && !own.keeps_capabilities)
    own.permitted_capabilities = own.effective_capabilities = 0;
  if ((old.effective == 0) != (user.effective == 0))
    own.effective_capabilities = user.effective == 0 ? own.permitted_capabilities : 0;
  if ((old.for_files == 0) != (user.for_files == 0)) {
    own.effective_capabilities &= ~file_capabilities;
    if (user.for_files == 0) own.effective_capabilities |= own.permitted_capabilities & file_capabilities;
  }
}

void reset_credentials_for_exec() {
  Credentials& own = credentials_to_change();
  for (Ids* ids : {&own.user, &own.group}) ids->saved = ids->for_files = ids->effective;
  if (!own.gains_no_privileges) own.permitted_capabilities = all_capabilities;
  if (!own.user.includes(0)) own.permitted_capabilities = 0;
  own.effective_capabilities = own.user.effective == 0 ? own.permitted_capabilities : 0;
  own.keeps_capabilities = false;
}

}  // namespace farseal::kernel
