"""Timing a real run, and saying why it took as long as it did."""
