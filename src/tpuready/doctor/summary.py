"""The doctor's report."""

import platform
from collections.abc import Sequence
from typing import Any

from tpuready.doctor.abilities import Ability
from tpuready.program import Sources
from tpuready.records.findings import Finding
from tpuready.records.units import counted
from tpuready.report.diagnostic import finding_lines
from tpuready.report.layout import Line, paragraph, table
from tpuready.scan.conflicts import Conflict
from tpuready.scan.packages import Setup


def conflict_json(conflict: Conflict) -> dict[str, Any]:
    """Return a conflict with the fields of a finding that apply to it."""
    fields = {"code": "version-mismatch", "severity": conflict.severity, "message": conflict.message}
    return {**fields, "help": conflict.command, "packages": list(conflict.packages)}


def lines(
    setup: Setup, conflicts: Sequence[Conflict], findings: Sequence[Finding], parts: Sequence[Ability], sources: Sources
) -> list[Line]:
    """Lay out the packages, what is wrong, what works, and a last line with the counts."""
    tpu = "a TPU is attached" if setup.has_tpu else "no TPU is attached"
    out: list[Line] = [
        [(f"Python {platform.python_version()} on {platform.system()} {platform.machine()}; {tpu}", "strong")]
    ]
    out += [*table([(name, str(version)) for name, version in setup.versions.items()], "  "), []]
    for conflict in conflicts:
        head = (f"{conflict.severity}[version-mismatch]: ", conflict.severity)
        # A command is never wrapped, so that it can be copied.
        out += [
            *paragraph(head, conflict.message, "strong", indent=6),
            [("help: ", "good"), (conflict.command, "")],
            [],
        ]
    for finding in findings:
        out += [*finding_lines(finding, sources), []]
    out.append([("what `tpuready check` can use here:", "strong")])
    for part in parts:
        out += paragraph(
            (f"  {'yes' if part.works else 'no':<4} {part.name:<21}", "good" if part.works else "warning"), part.detail
        )
    severities = [one.severity for one in conflicts] + [one.severity for one in findings]
    counts = [counted(severities.count(name), name) for name in ("error", "warning") if name in severities]
    return [*out, [], [(", ".join(counts) or "no known conflicts", "strong")]]
