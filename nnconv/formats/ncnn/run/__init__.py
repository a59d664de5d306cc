"""Runs ncnn's files: in the runtime, on a simulated phone, and from the user's program."""
