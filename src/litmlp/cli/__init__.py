"""The command line. `main.py` is the entry point."""
