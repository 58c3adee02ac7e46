"""All that reads private data in a run. Each file has a stage, its cost and the argument for it."""
