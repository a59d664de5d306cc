"""Simulates ncnn's default options on a phone, which stores and adds up in float16."""
