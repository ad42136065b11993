"""Hopfield retrieval as a differentiable function and as a layer."""
