"""A report as text, JSON, SARIF or HTML."""

from tpuready.report.data import finding_json, many_to_json, to_json
from tpuready.report.page import many_to_page, to_inline_page, to_page
from tpuready.report.sarif import many_to_sarif, to_sarif
from tpuready.report.speed import input_cost_text
from tpuready.report.text import findings_text, to_html, to_text

__all__ = [
    "finding_json",
    "findings_text",
    "input_cost_text",
    "many_to_json",
    "many_to_page",
    "many_to_sarif",
    "to_html",
    "to_inline_page",
    "to_json",
    "to_page",
    "to_sarif",
    "to_text",
]
