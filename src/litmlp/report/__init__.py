"""What a trained model has to show: scores, predictions and the closing report."""
