"""Costs, their conversion to (ε, δ), and the ledger. Internal to hotpate."""
