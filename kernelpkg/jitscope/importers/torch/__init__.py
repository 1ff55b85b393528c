"""Reads PyTorch models. Only the readers of live objects and of torch's own files, and delegation, need torch."""
