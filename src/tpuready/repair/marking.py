"""Marking the findings of a check for which a rewrite applies."""

from dataclasses import replace

from tpuready.program import Program
from tpuready.records import tpus
from tpuready.records.findings import Report
from tpuready.repair.eligibility import may_repair


def marked(report: Report, program: Program) -> Report:
    """Return the report with `fixable` set. Nothing is loaded or parsed unless some finding may have a repair."""
    eligible = [finding for finding in report.findings if may_repair(finding, program.path)]
    if not eligible:
        return report
    from tpuready.repair.offers import offers, parsed, rewrites_for

    if not any(map(rewrites_for, eligible)):
        return report
    tpu = tpus.find(report.tpu)
    code = parsed(program, tpu.cores, tpu.hosts)
    findings = (replace(each, fixable=any(offers(code, each))) for each in report.findings)
    return replace(report, findings=tuple(findings))
