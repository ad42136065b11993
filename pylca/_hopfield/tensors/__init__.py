"""Hopfield updates on PyTorch's tensors. Importing one of these modules loads PyTorch."""
