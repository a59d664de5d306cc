"""The straight-line instructions of each Python version, under one set of names."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple


class Dialect(NamedTuple):
    version: tuple[int, int]
    layout: tuple[int, int]
    opcodes: dict[int, str]


def _table(text: str) -> dict[int, str]:
    """From entries like `name=1,2`."""
    entries = (entry.split("=") for entry in text.split())
    return {int(code): name for name, codes in entries for code in codes.split(",")}


_ALWAYS = """nop=9 pop=1 neg=11 pos=10 invert=15 getitem=25 return=83 unpack=92 const=100 tuple=102
    list=103 dict=105 attribute=106 compare=107 import=108 import_from=109 global=116 load=124
    store=125 slice=133"""
_UNTIL_3_10 = f"""{_ALWAYS} rotate_two=2 rotate_three=3 duplicate=4 cell=136 pow=19 mul=20 mod=22
    add=23 sub=24 floordiv=26 truediv=27 and_=64 xor=65 or_=66 ifloordiv=28 itruediv=29 iadd=55
    isub=56 imul=57 imod=59 ipow=67"""
_UNTIL_3_4 = f"{_UNTIL_3_10} call_with_pairs=131 empty_dict=105 add_entry=54"
_WORDS = "extend_argument=144 keyed_dict=156 extend_list=162"
_FROM_3_6 = f"{_UNTIL_3_10} {_WORDS} matmul=16 call=131,161 call_with_names=141 attribute=160"
_FROM_3_11 = f"""{_ALWAYS} {_WORDS} nop=2,149 start=151 swap=99 copy=120 binary=122 cell=137
    call=171 name_arguments=172"""
_PYTHON_3_12 = f"{_FROM_3_11} cut_between=26 return_const=121 load=127 intrinsic=173"
_PYTHON_3_13 = """cut_between=4 getitem=5 nop=30,34,62 pop=32 return=36 invert=41 neg=42 binary=45
    keyed_dict=46 list=47 dict=48 slice=50 tuple=52 call=53 call_with_names=57 compare=58 copy=61
    extend_argument=71 import_from=74 import=75 extend_list=81 attribute=82 const=83 cell=84
    load=85,87 load_load=88 global=91 return_const=103 store=110 store_load=111 store_store=112
    swap=115 unpack=117 start=149 intrinsic=55"""
_PYTHON_3_14 = """cut_between=1 nop=27,33,60 pop=31 return=35 invert=40 neg=41 binary=44 list=46
    dict=47 slice=49 tuple=51 call=52 call_with_names=55 compare=56 copy=59 extend_argument=69
    import_from=72 import=73 extend_list=79 attribute=80 const=82 cell=83 load=84,86,88
    load_load=87,89 global=92 integer=94 store=112 store_load=113 store_store=114 swap=117
    unpack=119 start=128 intrinsic=53"""
_PYTHON_2 = "div=21 idiv=58 cut_nothing=30 cut_from=31 cut_to=32 cut_between=33"

DIALECTS = (
    Dialect((2, 7), (2, 7), _table(f"{_UNTIL_3_4} {_PYTHON_2}")),
    Dialect((3, 4), (3, 4), _table(_UNTIL_3_4)),
    Dialect((3, 5), (3, 4), _table(f"{_UNTIL_3_10} call_with_pairs=131 matmul=16")),
    Dialect((3, 6), (3, 4), _table(_FROM_3_6)),
    Dialect((3, 8), (3, 8), _table(_FROM_3_6)),
    Dialect((3, 11), (3, 11), _table(f"{_FROM_3_11} nop=166 method=160")),
    Dialect((3, 12), (3, 11), _table(_PYTHON_3_12)),
    Dialect((3, 13), (3, 11), _table(_PYTHON_3_13)),
    Dialect((3, 14), (3, 11), _table(_PYTHON_3_14)),
)
"""Each stands for the versions up to the next."""

_FLAG_BITS = {
    (3, 11): {"global": 1},
    (3, 12): {"global": 1, "attribute": 1, "compare": 4},
    (3, 13): {"global": 1, "attribute": 1, "compare": 5},
    (3, 14): {"global": 1, "attribute": 1, "compare": 5},
}
"""Low bits of an argument that only speed up the interpreter."""

_CACHE_WORDS = {
    (3, 11): {"attribute": 4, "compare": 2},
    (3, 12): {"attribute": 9, "compare": 1},
    (3, 14): {"dict": 0, "global": 4},
}
"""The padding after an instruction. It tells 3.11 from 3.12, which share opcodes but not their
arguments, and the two opcodes of 3.14 that Keras on Windows stores alike."""

_FIRST_WITH_ARGUMENT = 90
_NO_COMPARISON = ("compare", 47)
"""What Windows makes of Python 3.12's `>=`. Without its low bits it would pass for `==`."""


def instructions(bytecode: bytes, dialect: Dialect) -> Iterator[tuple[str, int]]:
    """Names and arguments. Raises LookupError at anything that the dialect does not list."""
    version, at, high = dialect.version, 0, 0
    has_started = version < (3, 11)
    while True:
        opcode = bytecode[at]
        name = dialect.opcodes[opcode]
        old_width = 2 if opcode >= _FIRST_WITH_ARGUMENT else 0
        width = 1 if version >= (3, 6) else old_width
        argument = high << 8 | int.from_bytes(bytecode[at + 1 : at + 1 + width], "little")
        at = end = at + 1 + width
        while version >= (3, 11) and bytecode[at : at + 2] == b"\0\0":
            at += 2
        if _CACHE_WORDS.get(version, {}).get(name) not in (None, (at - end) // 2):
            raise LookupError
        high = argument & 0xFFFFFF if name == "extend_argument" else 0
        if (name, argument) == _NO_COMPARISON:
            raise LookupError
        has_started |= name == "start"
        if name not in ("extend_argument", "start", "nop"):
            if not has_started:
                raise LookupError
            yield name, argument >> _FLAG_BITS.get(version, {}).get(name, 0)
