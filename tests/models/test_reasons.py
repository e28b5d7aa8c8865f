import re
from pathlib import Path

from nowlab_models.reasons import Code

PAGE = Path(__file__).parents[2] / "docs/reference/status.md"


def test_the_manual_lists_every_code_and_no_other():
    tables = re.findall(r"^\| Code \|.*\n(?:\|.*\n)+", PAGE.read_text(encoding="utf-8"), re.M)
    listed = re.findall(r"^\| `(\w+)` \|", "".join(tables), re.M)
    assert set(listed) == {code.value for code in Code}
