"""Backends run a cohort's prompts on a model and return the votes."""
