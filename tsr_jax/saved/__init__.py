"""The model folder, and checkpoints from PyTorch."""
