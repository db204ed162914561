import pytest
import random_programs
from oracle import ISAS


@pytest.mark.parametrize(("seed", "isa"), [(s, ISAS[s % 3]) for s in range(80)], indirect=["isa"])
def test_agrees_with_xla(seed, isa):
    random_programs.compare(*random_programs.build(seed))
