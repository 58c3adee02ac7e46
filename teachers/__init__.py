"""Records, their partition, prompts and model backends. Internal to hotpate."""
