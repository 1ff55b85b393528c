"""Where a NaN or an infinity began. Start with `check`. `origins` follows each such element through a run."""
