"""Shares a lock, a queue and memory with workers, and has the C library write to the user's file beside them."""

import ctypes
import multiprocessing
import os
from multiprocessing.shared_memory import SharedMemory


def count(total, queue, name):
    for _ in range(500):
        with total.get_lock():
            total.value += 1
    memory = SharedMemory(name)
    memory.buf[0] = 7
    queue.put("counted")


if __name__ == "__main__":
    for method in ("fork", "spawn"):
        context, memory = multiprocessing.get_context(method), SharedMemory(create=True, size=1)
        total, queue = context.Value("i"), context.Queue()
        for _ in range(2):
            context.Process(target=count, args=(total, queue, memory.name)).start()
        assert [queue.get(timeout=60), queue.get(timeout=60), total.value, memory.buf[0]] == ["counted"] * 2 + [1000, 7]
        memory.unlink()
    libc, path = ctypes.CDLL(None), os.fsencode(os.environ["SHARED"])
    libc.creat(path, 0o600)
    libc.creat(path + b"-new", 0o600)
    libc.unlink(path)
    print("done")
