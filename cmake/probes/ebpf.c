// What extensions/gateway/bpf needs of clang. Compiled for eBPF, never run.
#include <linux/bpf.h>

// After the kernel's types, which it uses.
#include <bpf/bpf_helpers.h>

SEC("tc") long probe(struct __sk_buff* packet) { return bpf_skb_pull_data(packet, 0); }
