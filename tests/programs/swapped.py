"""Holds some MiB of memory in which every page differs, and acts on it as each line of its input says.

Its arguments are the size and `private` or `shared`. It answers each line with that line and `done`."""

import ctypes
import mmap
import sys

PAGE_BYTES = 4096
MADV_PAGEOUT = 21
LOCK_ALL_WHEN_TOUCHED = 7

# Python itself stays in RAM.
libc = ctypes.CDLL(None)
assert libc.mlockall(LOCK_ALL_WHEN_TOUCHED) == 0
pages = int(sys.argv[1]) * 256
memory = mmap.mmap(-1, pages * PAGE_BYTES, mmap.MAP_SHARED if sys.argv[2] == "shared" else mmap.MAP_PRIVATE)
assert libc.munlock(ctypes.byref(ctypes.c_char.from_buffer(memory)), ctypes.c_size_t(len(memory))) == 0
memory.madvise(mmap.MADV_NOHUGEPAGE)


def content(page, generation):
    return (b"page %07d generation %07d\n" % (page, generation)) * (PAGE_BYTES // 32)


for line in sys.stdin:
    action, generation = line.split()
    if action == "fill":
        memory.seek(0)
        for page in range(pages):
            memory.write(content(page, int(generation)))
    elif action == "check":
        memory.seek(0)
        for page in range(pages):
            if memory.read(PAGE_BYTES) != content(page, int(generation)):
                sys.exit(f"wrong bytes in page {page}")
    elif action == "out":
        memory.madvise(MADV_PAGEOUT)
    print(line.strip(), "done", flush=True)
