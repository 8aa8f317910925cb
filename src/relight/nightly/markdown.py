"""A night's decision as Markdown, for Prefect's UI."""

from relight.nightly.drift import describe_drift
from relight.nightly.gate import Promotion
from relight.report.markdown import escape_markdown
from relight.report.wording import figure


def promotion_markdown(job: str, gate: Promotion) -> str:
    verdict = "is the new champion" if gate.promoted else "was not promoted"
    theirs = gate.champion or {}
    champion = (
        f"Champion (version {gate.champion_version})" if gate.champion_version else "Champion"
    )
    scores = [
        f"| `{name}` | {figure(value)} | {figure(theirs[name]) if name in theirs else ''} |"
        for name, value in gate.challenger.items()
    ]
    parts = [
        f"## {escape_markdown(job)}: version {gate.version} {verdict}",
        escape_markdown(gate.reason),
        "\n".join([f"| Score | Challenger | {champion} |", "| --- | --- | --- |", *scores]),
    ]
    if gate.drift:
        parts.append(escape_markdown(describe_drift(gate.drift) or "No column has drifted."))
    return "\n\n".join(parts)
