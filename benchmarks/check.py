"""What a check costs: python benchmarks/check.py small [PEER_SCRIPT] | resnet | limit

small   start-up, and a small VAE beside itself with 1,000x the epochs and 10x the data. PEER_SCRIPT is another
        checker, which is timed as `python PEER_SCRIPT PROGRAM`.
resnet  ResNet-50 on both backends: a first check and a repeated one, with peak memory.
limit   ten models on either side of the memory limit: the estimates, and libtpu's answers where it is installed.
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from tpuready.compiler.libtpu import library
from tpuready.offline import NO_METADATA

PROGRAMS = Path(__file__).with_name("programs")
TPUREADY = Path(sys.executable).with_name("tpuready")


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_bytes: int
    """The resident memory of all its processes together."""
    output: str


def run(*command, cache=""):
    started, peak = time.perf_counter(), 0
    settings = os.environ | NO_METADATA | {"TPUREADY_CACHE": cache}
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen(command, stdout=output, stderr=subprocess.DEVNULL, env=settings)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True))))
            with contextlib.suppress(psutil.TimeoutExpired):
                process.wait(0.2)
        output.seek(0)
        return Run(time.perf_counter() - started, peak, output.read())


def check(program, *words, cache="", verdicts=("ready",)):
    flags = ["--format", "json", "--timeout", "3000", *([] if cache else ["--no-cache"])]
    done = run(TPUREADY, "check", PROGRAMS / program, *flags, *words, cache=cache)
    assert json.loads(done.output)["verdict"] in verdicts, done.output
    return done


def small(peer=None):
    print(f"--help: {statistics.median(run(TPUREADY, '--help').seconds for _ in range(9)):.2f} s (target: under 0.3)")
    rounds = [
        (
            check("vae.py", "--tpu", "v3-8").seconds,
            check("vae.py", "--tpu", "v3-8", "--", "3000", "5120").seconds,
            run(sys.executable, peer, PROGRAMS / "vae.py").seconds if peer else 0,
        )
        for _ in range(3)
    ]
    plain, large, other = map(statistics.median, zip(*rounds, strict=True))
    print(f"uncached check: {plain:.1f} s" + (f", {plain / other:.2f}x the peer's (target: 2x)" if peer else ""))
    print(f"1,000x the epochs and 10x the data: {large:.1f} s, {large / plain:.2f}x")


def resnet(*backends):
    for backend in backends or ("tensorflow", "jax"):
        with tempfile.TemporaryDirectory() as cache:
            first, again = (check("../reference/resnet.py", "--", backend, cache=cache) for _ in range(2))
        print(f"{backend}: {first.seconds:.0f} s, and {again.seconds:.0f} s when repeated")
        print(f"  peak memory: {max(first.peak_bytes, again.peak_bytes) / 1e9:.1f} GB (target: 6)")


def limit():
    ways = [["--compiler", "xla"]]
    if library.find():
        ways += [["--compiler", "libtpu", "--quick"], ["--compiler", "libtpu"]]
    for flags in ways:
        done = check("near_the_limit.py", "--tpu", "v5e-1", *flags, verdicts=("suspect", "blocked"))
        print(*flags)
        for step in json.loads(done.output)["steps"]:
            least = f", at least {step['memory_range_bytes'][0] / 2**30:.1f}" if step["memory_range_bytes"] else ""
            print(
                f"  {step['name']:20} {step['memory_bytes'] / 2**30:5.1f} GiB{least}",
                "" if step["compiled"] else "refused",
            )


if __name__ == "__main__":
    parts = {"small": small, "resnet": resnet, "limit": limit}
    parts[sys.argv[1]](*sys.argv[2:]) if sys.argv[1:] and sys.argv[1] in parts else sys.exit(__doc__)
