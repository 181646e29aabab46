import subprocess
import sys
from pathlib import Path


def test_damaged_files_and_random_conditions_raise_only_our_errors():
    command = [sys.executable, Path(__file__).with_name("fuzz.py"), "0", "100"]
    ended = subprocess.run(command, capture_output=True, text=True)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "", "")
