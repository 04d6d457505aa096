"""Starts Python in each usual way; every process changes real files, and sees what the others changed."""

import asyncio
import concurrent.futures
import multiprocessing
import os
import socket
import subprocess
import sys
from pathlib import Path

outside = Path(os.environ["OUTSIDE"])


def append(text):
    with open(outside / "tree/inner/a.txt", "a") as file:
        file.write(text)


def greet(address):
    socket.create_connection(address).send(b"hello")


async def run_with_asyncio(*command):
    await (await asyncio.create_subprocess_exec(*command)).wait()


if __name__ == "__main__":
    spawn = multiprocessing.get_context("spawn")
    with spawn.Pool(2) as pool, socket.create_server(("127.0.0.1", 0)) as server:
        pool.map(append, "." * 8, chunksize=1)
        pool.apply(greet, [server.getsockname()])
        assert server.accept()[0].recv(5) == b"hello"
    with concurrent.futures.ProcessPoolExecutor(1, spawn) as executor:
        executor.submit(append, ".").result()

    code = f"import sys; open({str(outside / 'tree/inner/a.txt')!r}, 'a').write(sys.argv[1])"
    (outside / "made.py").write_text(code, "utf-8")
    subprocess.run([sys.executable, "-ISc", code, "a"], env={}, check=True)
    subprocess.run([sys.executable, "-W", "ignore", outside / "made.py", "b"], close_fds=False, check=True)
    subprocess.run([sys.executable, "-um", "made", "c"], cwd=outside, check=True)
    subprocess.run([sys.executable, "-", "d"], input=code.encode(), check=True)
    assert os.system(f'{sys.executable} "{outside / "made.py"}" e') == 0
    asyncio.run(run_with_asyncio(sys.executable, "-c", code, "f"))
    assert subprocess.call([sys.executable, "-c", "exit(7)"]) == 7
    print((outside / "tree/inner/a.txt").read_text())
