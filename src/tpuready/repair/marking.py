"""Marking the findings of a check for which a rewrite applies."""

from dataclasses import replace

from tpuready.program import Program
from tpuready.records import tpus
from tpuready.records.findings import Report
from tpuready.repair.table import may_repair


def marked(report: Report, program: Program, cores: int) -> Report:
    """Return the report with `fixable` set. Nothing is loaded or parsed unless some finding may have a repair."""
    if not any(may_repair(finding, program.path) for finding in report.findings):
        return report
    from tpuready.repair.offers import offers, parsed

    code = parsed(program, cores, tpus.find(report.tpu).hosts)
    findings = (replace(each, fixable=any(offers(code, each))) for each in report.findings)
    return replace(report, findings=tuple(findings))
