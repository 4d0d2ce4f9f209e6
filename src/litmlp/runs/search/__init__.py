"""Hyperparameter search with Optuna, which is an optional dependency."""
