"""Which findings `fix` looks at. Asking this loads neither the rewrites nor LibCST."""

from tpuready.records.findings import Finding


def may_repair(finding: Finding, path: str) -> bool:
    """Notes need no repair, and only the program's own file is ever written."""
    return finding.severity != "note" and finding.location.path == path
