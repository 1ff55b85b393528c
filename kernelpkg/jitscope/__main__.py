"""`python -m jitscope` is the `jitscope` command."""

from jitscope.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
