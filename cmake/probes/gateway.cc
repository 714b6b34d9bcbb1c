// The newest parts of libbpf that the gateway uses. Linked, never run.
#include <bpf/bpf.h>
#include <bpf/libbpf.h>

static_assert(LIBBPF_MAJOR_VERSION >= 1, "before 1.0, a call that fails does not return null and set errno");

int main() { return bpf_tc_query(nullptr, nullptr) + bpf_prog_test_run_opts(0, nullptr); }
