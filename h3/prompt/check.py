"""Runs the rules over a prompt. A finding is named after the function that made it."""

from h3.prompt import advice, reference_rules, structure
from h3.prompt.findings import Context, Finding, Severity
from h3.prompt.parse import parse


def check(text: str, context: Context | None = None) -> list[Finding]:
    """Errors, then warnings, each in reading order."""
    context = context or Context()
    document = parse(text, context.mode)
    errors, warnings = list(structure.RULES), list(advice.RULES)
    if document.mode == "ref2va":
        errors += reference_rules.ERRORS
        warnings += reference_rules.WARNINGS
    if not document.timeline.text:  # every other rule would only repeat that
        errors, warnings = [structure.sections, structure.empty_section], []

    def finding(severity: Severity, rule: str, offset: int, message: str) -> Finding:
        line, column = text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset)
        return Finding(severity, rule.replace("_", "-"), message, offset, line, column)

    findings = [
        finding("error" if rule in errors else "warning", rule.__name__, offset, message)
        for rule in errors + warnings
        for offset, message in rule(document, context)
    ]
    return sorted(findings, key=lambda found: (found.severity, found.offset))
