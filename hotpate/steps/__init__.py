"""What a step of a run is, and the free steps, which use public and released values alone."""
