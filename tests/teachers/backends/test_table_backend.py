from functools import cache

import pytest
from backend_contract import SIZE, Contract, cohort, loaded, reference
from table_backend import TableBackend


@cache
def real_rows(prefix):
    return reference().log_probabilities([(real_cohort(), prefix)], 1)[0]


@cache
def real_cohort():
    return loaded(reference())


class TestContract(Contract):
    """Its table is filled from the real model."""

    @pytest.fixture
    def backend(self):
        prompts = cohort()[0]
        return TableBackend(lambda prompt, p: real_rows(tuple(p))[prompts.index(prompt)], SIZE)
