"""A multilayer perceptron classifier in PyTorch Lightning."""
