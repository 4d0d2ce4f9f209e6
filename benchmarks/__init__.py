"""litmlp against its baselines, as ratios within one run."""
