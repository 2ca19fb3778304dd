"""The guide's code runs as it is printed."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

GUIDE = Path(__file__).parents[2] / "docs" / "plugins.md"


@pytest.mark.parametrize("count", [1, pytest.param(3, marks=pytest.mark.gpu)])
def test_the_guide(count: int) -> None:
    blocks = re.findall(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL)
    result = subprocess.run(
        [sys.executable, "-c", "\n".join(blocks[:count])], capture_output=True, text=True, check=False
    )
    assert "[[0., 0., 3., 6.]]" in result.stdout, result.stderr
    assert count == 1 or "'combinations': 4" in result.stdout, result.stderr
