"""Gathering what the program's text and the installed packages show, for the rules."""

from collections.abc import Sequence

from tpuready.program import Program, syntax_errors
from tpuready.records.evidence import Evidence, Scanned
from tpuready.records.findings import Unchecked
from tpuready.records.gaps import GapCode
from tpuready.records.observations import Connected, NotTaken
from tpuready.records.progress import OwnMagic
from tpuready.scan import notebook_services, pip_lines, pytorch, removed_api


def scanned(evidence: Evidence, programs: Sequence[Program], legacy_keras: bool = False) -> Scanned:
    """Scan a program, given first, and its sibling modules. The evidence tells which lines did not run."""
    connections = [evidence.place(seen.stack) for seen in evidence.of(Connected)]
    findings = (
        *syntax_errors(programs[0]),
        *removed_api.scan(programs, legacy_keras=legacy_keras, ran=evidence.ran, entered=evidence.entered),
        *pip_lines.install_findings(programs[0]),
        *notebook_services.findings(programs, evidence.tpu.platform, connections, evidence.of(NotTaken)),
    )
    skipped = (each for each in programs[0].skipped if OwnMagic(each.location) not in evidence.of(OwnMagic))
    shell_lines = tuple(Unchecked(GapCode.SHELL, f"{each.location} was not run: {each.command}") for each in skipped)
    return Scanned(findings, shell_lines, pytorch.NOT_REHEARSED if pytorch.is_pytorch(programs) else None)
