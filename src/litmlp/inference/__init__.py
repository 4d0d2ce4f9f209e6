"""Using a trained model: predictions, export and explanations."""
