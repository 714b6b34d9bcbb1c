"""Takes memory of each kind as its standard input says, and prints a line after each command."""

import ctypes
import mmap
import os
import random
import sys
import threading

PAGE = 4096
PRIVATE = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
MAP_NORESERVE, MAP_STACK, MAP_HUGETLB = 0x4000, 0x20000, 0x40000
kept = []


def written(size, flags, file=-1, stride=PAGE):
    kept.append(memory := mmap.mmap(file, size, flags))
    for number, offset in enumerate(range(0, size, stride)):
        memory[offset] = number % 255 + 1
    return memory


def heap(size, stride=PAGE):
    memory = written(size, PRIVATE | MAP_NORESERVE, stride=stride)
    assert all(memory[offset] == number % 255 + 1 for number, offset in enumerate(range(0, size, stride)))


def shared(size):
    written(size, mmap.MAP_SHARED)


def shared_by_ended_child(size):
    kept.append(memory := mmap.mmap(-1, size))
    if (child := os.fork()) == 0:
        memory.write(b"x" * size)
        os._exit(0)
    os.waitpid(child, 0)


def committed(size):
    """As Java's ZGC takes its heap: allocated at once, and mapped as it is needed."""
    os.posix_fallocate(file := os.memfd_create("heap"), 0, size)
    written(size // 4, mmap.MAP_SHARED, file)


def sparse_file(size, used):
    """A file with a name, all holes but for its end."""
    with open(sys.argv[1], "r+b") as file:
        file.truncate(size)
        kept.append(memory := mmap.mmap(file.fileno(), size))
    memory[size - used :] = b"x" * used


def stack(size):
    written(size, PRIVATE | MAP_STACK)


def huge(size):
    written(size // 2, PRIVATE | MAP_HUGETLB)
    written(size // 2, mmap.MAP_SHARED | MAP_HUGETLB)


def locked(size):
    start = ctypes.c_char.from_buffer(written(size, PRIVATE))
    assert ctypes.CDLL(None).mlock(ctypes.byref(start), ctypes.c_size_t(size)) == 0


def file_copy(size):
    """Twice as much is only read."""
    with open("copied", "w+b") as file:
        file.truncate(2 * size)
        kept.append(memory := mmap.mmap(file.fileno(), 2 * size, mmap.MAP_PRIVATE))
    for offset in range(0, size, PAGE):
        memory[offset] = memory[size + offset] + 1


def children(count):
    """Each reads all that there is, and lasts as long as this process."""
    ended, alive = os.pipe()
    for _ in range(count):
        ready, tell = os.pipe()
        if os.fork() == 0:
            os.close(alive)
            for memory in kept:
                memory[::PAGE]
            os.write(tell, b"x")
            os.read(ended, 1)
            os._exit(0)
        os.read(ready, 1)


def release():
    for memory in kept:
        memory.close()
    kept.clear()


def churn(size):
    """Threads that rewrite and check their pages for ever, outside the interpreter's lock."""

    def work(seed):
        pages, chance = size // PAGE // 3, random.Random(seed)
        memory = mmap.mmap(-1, pages * PAGE, PRIVATE)
        start, model = ctypes.addressof(ctypes.c_char.from_buffer(memory)), [0] * pages
        libc = ctypes.CDLL(None)
        while True:
            page = chance.randrange(pages)
            if libc.memcmp(ctypes.c_void_p(start + page * PAGE), bytes([model[page]]) * PAGE, PAGE) != 0:
                os.abort()
            model[page] = chance.randrange(256)
            libc.memset(ctypes.c_void_p(start + page * PAGE), model[page], PAGE)

    for seed in range(3):
        threading.Thread(target=work, args=(seed,), daemon=True).start()


for line in sys.stdin:
    name, *numbers = line.split()
    globals()[name](*map(int, numbers))
    print("done", flush=True)
os._exit(0)
