"""Finds, from a model alone, the layers that float16 would get wrong.

`ranges` finds what float16 cannot hold at all. `trial` runs the model in `miniature`, on likely
`inputs`, to estimate its magnitudes and rounding errors. `plan` chooses the cheapest cures.
"""
