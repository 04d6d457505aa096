"""The mirror for subprocesses, for an ordinary user, and among other mounts."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import filelock
import psutil
import pytest

import tpuready
from tpuready.guard import kinds, refusals

PROGRAMS = Path(__file__).with_name("programs")
USER = 54321


def nested(world, code, prelude="true"):
    """Run in a user namespace that has inherited, and so cannot remove, the mounts which `prelude` makes."""
    unshare = ["unshare", "--map-root-user", "--mount", "--net"]
    parent = [sys.executable, PROGRAMS / "parent.py", world.project, world.mapped, world.sample]
    command = [*unshare, "sh", "-ec", f'{prelude}; exec "$@"', "sh", *unshare, *parent]
    result = subprocess.run(command, input=code, env=world.env, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def test_subprocesses_leave_no_trace(world, namespaces):
    before = world.snapshot()
    shell = 'rm -r data "$OUTSIDE/tree" && echo new > "$HOME/notes.txt" && cat "$HOME/notes.txt" > /dev/stdout'
    assert world.run(f"import os; exit(os.system({shell!r}))") == "new"
    assert world.snapshot() == before


def test_shared_memory_is_private(world, namespaces):
    path = f"/dev/shm/tpuready-test-{os.getpid()}"
    code = f"import multiprocessing as m; m.Lock(); open({path!r}, 'w').write('x'); print(open({path!r}).read())"
    assert world.run(code) == "x"
    assert not os.path.exists(path)


def test_every_mount_is_private_or_read_only(world, namespaces):
    code = """
import os
from tpuready.guard.linux import mount_table
for point, kind in mount_table().items():
    if point not in ("/", "/dev") and os.path.exists(point) and not os.statvfs(point).f_flag & os.ST_RDONLY:
        print(kind)
"""
    assert set(world.run(code).split()) - {"devpts"} == {"overlay"}


def test_inside_another_user_namespace(world, namespaces):
    before = world.snapshot()
    assert nested(world, world.program("careless.py")) == ["namespaces", "done"]
    assert world.snapshot() == before


def test_a_folder_with_a_locked_mount_in_it(world, namespaces):
    (world.project / "drive").mkdir()
    os.truncate(world.project / "large.bin", 65 << 20)
    before = world.snapshot()
    code = """
for name in ("drive/a.txt", "model.bin", "data/cats/0.txt"):
    open(name, "a").write("!")
    print(open(name).read())
try:
    open("large.bin", "w")
except OSError as error:
    print(inside.refusal(error))
"""
    lines = nested(world, code, 'mount --bind "$OUTSIDE" "$PROJECT/drive"')
    assert lines == ["namespaces", *["original!"] * 3, refusals.UNMIRRORED]
    assert world.snapshot() == before


def test_a_project_with_a_mount_in_it_below_a_folder_too_crowded_to_mirror(world, namespaces):
    (world.project / "drive").mkdir()
    for number in range(600):
        (world.project.parent / f"crowd{number}").touch()
    before = world.snapshot()
    code = 'open("model.bin", "a").write("!"); print(open("model.bin").read())'
    assert nested(world, code, 'mount --bind "$OUTSIDE" "$PROJECT/drive"') == ["namespaces", "original!"]
    assert world.snapshot() == before


def test_a_temporary_folder_that_is_an_overlay_as_in_a_container(world, namespaces):
    before = world.snapshot()
    layers = "-o lowerdir=tmp,upperdir=upper,workdir=work,userxattr"
    prelude = f'cd "$TMPDIR/.."; mkdir upper work; mount -t overlay {layers} overlay tmp'
    assert nested(world, world.program("careless.py"), prelude) == ["namespaces", "done"]
    assert world.snapshot() == before


def test_without_namespaces_the_next_guard_is_chosen(world, namespaces):
    del world.env["TPUREADY_GUARD"]
    # This limit belongs to the test's own user namespace, not to the machine.
    prelude = "echo 0 > /proc/sys/user/max_pid_namespaces"
    world.env[kinds.CONSENT] = "1"
    assert nested(world, "print('ran')", prelude) == ["landlock", "ran"]
    assert os.listdir(world.temporary) == []


@pytest.mark.only_on("linux", reason="it changes to another user")
def test_as_an_ordinary_user(open_world, kind):
    world, top = open_world, open_world.top.parent
    # The root of a user namespace with one user is itself an ordinary user, and can become no other.
    is_root = os.geteuid() == 0 and int(Path("/proc/self/uid_map").read_text().split()[2]) > USER
    user = USER if is_root else os.geteuid()
    as_user = {"capture_output": True, "text": True, "cwd": top}
    if is_root:
        as_user |= {"user": USER, "group": USER, "extra_groups": []}
    for python in (sys.executable, "/usr/bin/python3"):
        try:
            if subprocess.run([python, "-c", "import tomllib, sqlite3"], **as_user).returncode == 0:
                break
        except OSError:
            continue
    else:
        pytest.fail("no Python that another user can run")
    for package in (tpuready, filelock, psutil):
        shutil.copytree(Path(package.__file__).parent, top / "code" / package.__name__)
    shutil.copytree(PROGRAMS, top / "code", dirs_exist_ok=True)
    if is_root:
        # The folders above stay root's, as /home is, and one inside belongs to a team.
        for path in (world.temporary, *world.top.rglob("*")):
            os.lchown(path, USER, USER)
        os.chown(world.project / "data/cats", USER, USER + 1)
    before = world.snapshot()
    result = subprocess.run(
        [python, top / "code/parent.py", world.project, world.mapped, world.sample],
        input=world.program("careless.py") + "print(os.getuid())",
        env={**world.env, "PYTHONPATH": str(top / "code"), "TPUREADY_GUARD": kind, kinds.CONSENT: "1"},
        timeout=120,
        **as_user,
    )
    assert result.stdout.split() == [kind, "done", str(user)], result.stderr
    assert world.snapshot() == before
