// The process's resource limits. All of this needs the kernel lock.
#pragma once

#include <sys/resource.h>

#include "base/bytes.h"

namespace farseal::kernel {

// `resource` is an RLIMIT_ constant.
rlimit limit_on(int resource);
inline u64 soft_limit(int resource) { return limit_on(resource).rlim_cur; }
// Returns 0 or -errno.
i64 set_limit(int resource, const rlimit& wanted);

// Whether the mappings may grow by so much. Data is what is private and writable.
bool may_map_more(u64 bytes, bool is_data);
bool may_have_more_data(u64 bytes);
// Of a write to a regular file at that offset, how many bytes RLIMIT_FSIZE allows. If that is none of them,
// the thread gets SIGXFSZ and the result is -EFBIG.
i64 bytes_within_file_limit(u64 offset, u64 bytes);
// Returns 0, or does the same, for a file that is to grow to that size.
i64 check_file_size(u64 bytes);
// At a tick.
void enforce_cpu_limit();

// The main thread's stack is one mapping, as large as RLIMIT_STACK.
u64 main_stack_bottom();
// After execve(), which has mapped a stack of the usual size.
void fit_new_main_stack();

}  // namespace farseal::kernel
