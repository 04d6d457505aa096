from tpuready.catalogue.entries import CODES
from tpuready.records.codes import Code
from tpuready.records.findings import Finding, Report
from tpuready.records.location import Location
from tpuready.report.sarif import to_sarif


def test_every_rule_has_the_descriptions_that_github_requires_within_its_limit():
    findings = tuple(Finding(code, "error", "", "", Location("train.py", 1)) for code in map(Code, CODES))
    rules = to_sarif(Report("blocked", "v5e-8", None, findings))["runs"][0]["tool"]["driver"]["rules"]
    assert len(rules) == len(findings)
    for rule in rules:
        assert all(0 < len(rule[field]["text"]) <= 1024 for field in ("shortDescription", "fullDescription", "help"))
    described = {rule["id"]: rule["shortDescription"]["text"] for rule in rules}
    assert described["tpu-address"] == CODES["tpu-address"].summary
