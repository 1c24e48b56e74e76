"""Tracing, copying, folding and counting. No other package walks a Keras graph."""
