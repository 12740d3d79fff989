import pytest
from hypothesis import settings

# Seeded, so that a failure repeats; no deadline, so that a slow machine does not cause one.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def smoke_run(tmp_path_factory):
    """The shipped smoke recipe, run once from the command line."""
    from helpers import diagevo_command

    root = tmp_path_factory.mktemp("smoke") / "run"
    result = diagevo_command("run", "smoke", "--output-dir", root)
    assert result.returncode == 0, result.stderr
    return root, result
