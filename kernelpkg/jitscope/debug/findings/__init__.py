"""The checks that answer a question with a `Finding`. docs/findings.md describes them."""
