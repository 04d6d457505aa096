"""The names of `scan.pip_lines` that the rules import from here."""

from tpuready.scan.pip_lines import Install, installs_unknown, requirements

__all__ = ["Install", "installs_unknown", "requirements"]
