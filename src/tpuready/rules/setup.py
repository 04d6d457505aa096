"""Reaching the TPU from TensorFlow: `tpu-address`, and `version-mismatch` for a TPU that it cannot drive."""

from collections.abc import Iterator

from tpuready.records.codes import Code, WrongAddress
from tpuready.records.findings import Finding
from tpuready.records.observations import Connected, RetiredAddress
from tpuready.rules.discovery import rule
from tpuready.rules.evidence import Evidence
from tpuready.rules.wording import notes

_USE_LOCAL = 'a TPU VM has its TPU attached: connect with TPUClusterResolver(tpu="local")'
_USE_NAME = (
    "a slice with several hosts is reached by the name that it was created with: "
    "connect with TPUClusterResolver(tpu=NAME), and start the program with TPU_LOAD_LIBRARY=0"
)
_NO_WORKER = 'remove this; tf.config.list_logical_devices("TPU") lists the cores'
_MESSAGES = {
    "variable": "{name} is not set on a TPU VM, so reading it raises KeyError",
    "probe": "{name} is not set on a TPU VM, so this takes the branch for a machine without a TPU",
    "demand": "{name} is not set on a TPU VM, so this test stops the program",
    "no-name": "TPUClusterResolver has no name and TPU_NAME is not set, so it raises ValueError",
    "grpc": "{name} is the address of a TPU Node, and those are retired",
    "worker": "the cluster of a TPU VM is empty, so asking for its `worker` raises",
}


@rule(rank=1)
def addresses(evidence: Evidence) -> Iterator[Finding]:
    """Report what only the retired TPU Nodes offered, and `"local"` on a slice with several hosts."""
    connect = _USE_LOCAL if evidence.tpu.hosts == 1 else _USE_NAME
    for seen in evidence.of(RetiredAddress):
        if (seen.kind, seen.name) == ("no-name", "local"):
            yield _one_host(evidence, seen)
            continue
        message = _MESSAGES[seen.kind].format(name=seen.name)
        place, silent = evidence.place(seen.stack), seen.fallback is not None or seen.kind == "probe"
        yield Finding(
            Code.TPU_ADDRESS,
            "warning" if silent else "error",
            message + (", and the program goes on without the TPU" if seen.fallback else ""),
            _NO_WORKER if seen.kind == "worker" else connect,
            place,
            related=notes(place, (seen.fallback, "this catches the error")),
            goes_wrong=silent,
            facts=WrongAddress(seen.kind, seen.name),
        )


def _one_host(evidence: Evidence, seen: RetiredAddress) -> Finding:
    tpu = evidence.tpu
    message = (
        f'"local" connects to the {tpu.cores // tpu.hosts} cores of one host, and a {tpu.name} has {tpu.cores} cores '
        f"on {tpu.hosts} hosts; the rest of the program was checked for all of them"
    )
    facts = WrongAddress("local", seen.name)
    return Finding(Code.TPU_ADDRESS, "warning", message, _USE_NAME, evidence.place(seen.stack), facts=facts)


@rule(rank=1)
def generation(evidence: Evidence) -> Iterator[Finding]:
    """Report a `TPUStrategy` on a generation of TPU that TensorFlow does not support."""
    connections = evidence.of(Connected)
    if connections and evidence.tpu.name.startswith("tpu7x"):
        yield Finding(
            Code.VERSION_MISMATCH,
            "error",
            f"TensorFlow does not support TPU7x, so TPUStrategy cannot use a {evidence.tpu.name}",
            "move the program to JAX with `tpuready fix --to jax`, or choose a v6e or v5p",
            evidence.place(connections[0].stack),
        )
