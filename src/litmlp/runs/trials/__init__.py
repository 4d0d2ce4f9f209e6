"""Training many settings in one process, stacked where possible. `sweep` and `search` share this."""
