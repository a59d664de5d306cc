"""Simulates ncnn's default options on a phone, which stores and adds up in float16."""

from nnconv.verification.phone.simulation import OnPhone

__all__ = ["OnPhone"]
