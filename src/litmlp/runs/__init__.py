"""A run from start to end: `fit`, its folder, resuming, scoring and search."""
