"""Fills the generated parts of the reference from the code: `python -m docs.tools.reference`."""

import re
from pathlib import Path

from docs.tools import commands, limits, reasons, routes, settings

REFERENCE = Path(__file__).parents[1] / "reference"
PAGES = {
    REFERENCE / "commands.md": commands.describe_commands,
    REFERENCE / "limits.md": limits.describe_limits,
    REFERENCE / "reasons.md": reasons.describe_reasons,
    REFERENCE / "routes.md": routes.describe_routes,
    REFERENCE / "settings.md": settings.describe_settings,
}
_MARK = re.compile(r"^<!-- `make docs` writes the rest .*-->$", re.M)


def regenerated(page: Path) -> str:
    """Returns the page's own opening, and below its mark what the code says today."""
    text = page.read_text(encoding="utf-8")
    [mark] = _MARK.finditer(text)
    return "\n\n".join([text[: mark.end()], *PAGES[page]()]) + "\n"


if __name__ == "__main__":
    for one in PAGES:
        one.write_text(regenerated(one), encoding="utf-8")
