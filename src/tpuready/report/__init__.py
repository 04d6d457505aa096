"""A report as text, JSON, SARIF or HTML."""
