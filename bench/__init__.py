"""Speed and accuracy benchmarks. docs/benchmarks.md gives the method."""
