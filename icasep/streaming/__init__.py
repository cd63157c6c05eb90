"""Online separation. Every decision depends on sample counts, never on wall-clock time."""
