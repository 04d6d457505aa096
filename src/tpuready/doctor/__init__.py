"""Whether this machine's packages can drive a TPU together, and which parts of `check` work here."""

from tpuready.scan import conflicts
from tpuready.scan.pip_lines import install_findings, installs

__all__ = ["conflicts", "install_findings", "installs"]
