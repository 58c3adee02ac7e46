from functools import cache

import pytest
from backend_contract import SIZE, Contract, cohort, loaded, tiny_reference
from table_backend import TableBackend


@cache
def real_rows(prefix):
    return tiny_reference().log_probabilities([(real_cohort(), prefix)], 1)[0]


@cache
def real_cohort():
    return loaded(tiny_reference())


class TestContract(Contract):
    """Its table is filled from the reference."""

    reference = staticmethod(tiny_reference)

    @pytest.fixture
    def backend(self):
        prompts = cohort()[0]
        return TableBackend(lambda prompt, p: real_rows(tuple(p))[prompts.index(prompt)], SIZE)
