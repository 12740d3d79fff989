import re
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_the_quick_part_of_the_campaign_is_survived():
    command = [sys.executable, Path(__file__).with_name("campaign.py"), "--quick", "--workers", "1"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert re.search(r"^(\d\d+) of \1 faults survived$", result.stdout, re.MULTILINE), result.stdout + result.stderr
