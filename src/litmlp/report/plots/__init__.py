"""Figures, drawn on matplotlib's `Figure` so that no window or global state is involved."""
