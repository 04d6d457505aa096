"""Sizes, free memory, full disks and the user's line, without a running check."""

import errno
import os
import sqlite3
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpuready.checking.stack_dump import innermost
from tpuready.guard import trees
from tpuready.guard.limits import full_disk, memory
from tpuready.records.location import Location
from tpuready.records.units import bytes_text, parse_bytes

MIB = 1 << 20


@pytest.mark.parametrize(
    ("text", "count"),
    [
        *[("6G", 6 << 30), ("512 mb", 512 * MIB), ("1.5GiB", 3 << 29), ("4096", 4096), (".5k", 512)],
        *[(text, None) for text in ("", "G", "-1G", "nan", "1e9", "4 GG", "4i", "50%", "9" * 400)],
    ],
)
def test_sizes(text, count):
    assert parse_bytes(text) == count


@given(st.integers(1024, 1 << 50))
def test_a_size_in_a_message_can_be_given_as_a_flag(count):
    assert parse_bytes(bytes_text(count)) == pytest.approx(count, rel=0.01)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/jobs/7",
            {
                "jobs/7/memory.max": "max",
                "jobs/memory.max": 50 * MIB,
                "jobs/memory.current": 40 * MIB,
                "jobs/memory.stat": f"anon 5\nactive_file {MIB}\ninactive_file {MIB}",
            },
        ),
        (
            "5:cpu:/other\n4:memory:/docker/hidden\n0::/",
            {
                "memory/memory.limit_in_bytes": 20 * MIB,
                "memory/memory.usage_in_bytes": 10 * MIB,
                "memory/memory.stat": f"inactive_file 7\ntotal_inactive_file {2 * MIB}",
            },
        ),
    ],
)
def test_free_memory_is_what_the_control_groups_allow(tmp_path, membership, files):
    files = {"proc/self/cgroup": membership, **{f"sys/fs/cgroup/{name}": text for name, text in files.items()}}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert memory.free_bytes(tmp_path) == 12 * MIB


def test_the_size_of_the_scratch_leaves_out_what_links_lead_to(world):
    (world.outside / "large").write_bytes(os.urandom(4 * MIB))
    (world.home / "link").symlink_to(world.outside)
    (world.home / "written").write_bytes(os.urandom(MIB))
    assert MIB <= trees.size(str(world.home)) < 2 * MIB


def raised_from(cause):
    error = RuntimeError("cannot save the model")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "is_full"),
    [
        (OSError(errno.ENOSPC, "kein Platz"), True),
        (raised_from(OSError(errno.EDQUOT, "over")), True),
        (ExceptionGroup("saving", [ValueError("ckpt.data; No space left on device [Op:SaveV2]")]), True),
        (RuntimeError("Can't decrement id ref count (errno = 122, error message = 'Disk quota exceeded')"), True),
        (sqlite3.OperationalError("database or disk is full"), True),
        (OSError("1000000 requested and 4080 written"), True),
        (subprocess.CalledProcessError(1, "tar", stderr=b"tar: No space left on device"), True),
        (OSError(errno.EACCES, "Permission denied"), False),
        (ValueError("no space in the name"), False),
    ],
)
def test_a_full_disk_is_recognised_in_any_wrapping(error, is_full):
    assert full_disk.caused(error) == is_full


def test_the_line_is_the_main_threads_innermost_in_the_users_files():
    folder = os.path.splitdrive(os.getcwd())[1].encode("ascii", "backslashreplace").decode()
    dump = f"""Current thread 0x01 (most recent call first):
  File "{folder}{os.sep}helper.py", line 9 in work

Thread 0x02 (most recent call first):
  File "/site-packages/numpy/helper.py", line 3 in ones
  File "/scratch/root{folder}{os.sep}caf\\xe9.ipynb#cell4.py", line 2 in load
  File "{folder}{os.sep}helper.py", line 5 in main
"""
    assert innermost(dump, ["café.ipynb", "helper.py"]) == Location("café.ipynb", 2, 4)
    assert innermost("", ["helper.py"]) is None
