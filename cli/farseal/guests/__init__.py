"""Virtual and bare machines for the unikernel: QEMU, its network and its options."""
