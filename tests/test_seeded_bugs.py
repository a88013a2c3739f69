"""With default settings, the seeded bugs fail and every right twin passes."""

import pytest

from bugs import is_caught, verdicts, write_problem
from bugs.table import OPERATIONS
from solbench_repro.evaluation.converting import convert_problems

pytestmark = pytest.mark.xdist_group("seeded_bugs")


@pytest.fixture(scope="module")
def problems(tmp_path_factory):
    """One sandbox converts them all."""
    folder = tmp_path_factory.mktemp("bugs")
    found = convert_problems([write_problem(operation, folder) for operation in OPERATIONS])
    return {operation.name: one for operation, one in zip(OPERATIONS, found, strict=True)}


@pytest.mark.parametrize("operation", OPERATIONS, ids=lambda operation: operation.name)
def test_bugs_fail_and_twins_pass(operation, problems):
    names = [*operation.twins, *operation.bugs]
    found = list(verdicts(operation, problems[operation.name], names))
    blamed = {
        name: why for name, status, why in found if name in operation.twins and status != "PASSED"
    }
    missed = [name for name, status, _ in found if name in operation.bugs and not is_caught(status)]
    assert not blamed and not missed
