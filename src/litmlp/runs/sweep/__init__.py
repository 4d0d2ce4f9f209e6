"""A grid of settings and seeds, with a paired comparison."""
