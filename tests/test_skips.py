"""How the suite sums up its skips."""

import subprocess
import sys
from pathlib import Path

FILES = {
    "test_a.py": "pytest.importorskip('absent_package', reason='it is absent')",
    "test_b.py": "def test_one(): pytest.skip('it is absent')\ndef test_two(): pytest.skip('no card:\\n  buy one')",
    "test_c.py": "@pytest.mark.skipif(True, reason='it is absent')\ndef test_three(): pass",
}


def test_each_reason_has_one_line(tmp_path):
    (tmp_path / "conftest.py").write_text(Path(__file__).with_name("conftest.py").read_text("utf-8"), "utf-8")
    for name, code in FILES.items():
        (tmp_path / name).write_text(f"import pytest\n{code}\n")
    settings = Path(__file__).parents[1] / "pyproject.toml"
    command = [sys.executable, "-m", "pytest", "-c", settings, "--rootdir=.", "--confcutdir=.", *FILES]
    lines = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout.splitlines()
    assert [line for line in lines if "absent" in line or "card" in line] == [
        "    3  it is absent",
        "    1  no card: buy one",
    ]
