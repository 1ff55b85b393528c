"""Looking into runs and into the differences between graphs."""
