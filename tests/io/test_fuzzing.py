"""The first cases of the fuzzer, for each parser."""

from itertools import islice

import pytest
from support.fuzzed_parsers import PARSERS
from support.fuzzing import iter_outcomes


@pytest.mark.parametrize("name", PARSERS)
def test_only_clear_errors_come_out(name, tmp_path):
    cases = iter_outcomes(name, 0, tmp_path)
    assert all(sample.accepted for sample in islice(cases, len(PARSERS[name].samples)))
    mutants = list(islice(cases, 100))
    assert [(mutant.details, mutant.files) for mutant in mutants if mutant.failure] == []
    assert {mutant.accepted for mutant in mutants} == {True, False}
