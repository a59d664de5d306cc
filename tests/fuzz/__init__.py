"""A seeded mutation fuzzer for every parser: see `python -m tests.fuzz --help`."""
