"""Unpacks `pbze` files, which are chunks of LZFSE.

Apple's decoder ignores the size that a block declares, and its Python bindings grow their buffer
without end on a damaged stream. This one stops at the declared size.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from itertools import accumulate, cycle, islice, pairwise

from nnconv.errors import ModelError
from nnconv.limits import FREE_DESCRIPTION_BYTES, MAX_DESCRIPTION_BYTES, MAX_INFLATION

MAGIC = b"pbze"

Step = tuple[bytes, int, int]
"""Bytes to add, then the length and distance of a copy. Distance 0 repeats the one before."""
Table = list[tuple[int, int, int, int]]
"""For each state: bits to read, how many of them add to the value, base state, base value."""

# The extra bits of each symbol, and the number of states, in the order of a block's header.
_ALPHABETS = (
    ([0] * 16 + [2, 3, 5, 8], 64),  # counts of literals
    ([0] * 16 + [3, 5, 8, 11], 64),  # lengths
    ([symbol // 4 for symbol in range(64)], 256),  # distances
    ([0] * 256, 1024),  # literals
)
_STATES = sum(states for _, states in _ALPHABETS)
_FREQUENCY_CODES = ((2, 1, 0), (3, 2, 2), (5, 3, 4), (8, 4, 8), (14, 4, 24))
"""By the number of ones that a code starts with: its bits, those of its prefix, and its base."""
_FREE_SYMBOLS, _SYMBOLS_PER_BYTE = 2**18, 16
"""A symbol may take no bits at all, so the work has a bound of its own."""


def unpacked(data: bytes) -> bytes:
    """Raises ValueError for a damaged file."""
    decoder, chunks, at = _Decoder(len(data)), [], 12
    try:
        while at < len(data):
            plain, stored = struct.unpack_from(">QQ", data, at)
            chunks.append((plain, plain == stored, data[at + 16 : at + 16 + stored]))
            at += 16 + stored
        if at > len(data):
            raise ValueError("a chunk runs past the end")
        limit = min(max(FREE_DESCRIPTION_BYTES, len(data) * MAX_INFLATION), MAX_DESCRIPTION_BYTES)
        if sum(plain for plain, _, _ in chunks) > limit:
            raise ModelError(f"it unpacks to more than the limit of {limit:,} bytes")
        return b"".join(c if is_plain else decoder.chunk(c, size) for size, is_plain, c in chunks)
    except (IndexError, struct.error):
        raise ValueError("a chunk is cut short or is not LZFSE") from None


class _Decoder:
    def __init__(self, file_size: int) -> None:
        self.symbols_left = _FREE_SYMBOLS + _SYMBOLS_PER_BYTE * file_size

    def chunk(self, stream: bytes, size: int) -> bytearray:
        out, distance = bytearray(), 0
        for literals, length, new_distance in self._steps(stream):
            out += literals
            distance = new_distance or distance
            if len(out) + length > size:
                raise ValueError("a compressed chunk has the wrong size")
            if length:
                if not 0 < distance <= len(out):
                    raise ValueError("a chunk copies from before its start")
                run = out[-distance : length - distance if length < distance else None]
                out += (run * -(-length // len(run)))[:length]
        if len(out) != size:
            raise ValueError("a compressed chunk has the wrong size")
        return out

    def _steps(self, stream: bytes) -> Iterator[Step]:
        at = 0
        while (magic := stream[at : at + 4]) != b"bvx$":
            if magic == b"bvx-":
                end = at + 8 + struct.unpack_from("<I", stream, at + 4)[0]
                yield stream[at + 8 : end], 0, 0
            elif magic == b"bvxn":
                end = at + 12 + struct.unpack_from("<I", stream, at + 8)[0]
                yield from _lzvn_steps(stream[at + 12 : end])
            elif magic == b"bvx2":
                end, steps = self._coded_block(stream, at)
                yield from steps
            else:
                raise ValueError("a chunk is not LZFSE")
            at = end

    def _coded_block(self, stream: bytes, at: int) -> tuple[int, list[Step]]:
        """Where the block ends, and its steps."""
        first, second, third = struct.unpack_from("<QQQ", stream, at + 8)
        literal_count, literal_bytes, step_count, literal_fill = _fields(first, 20, 20, 20, 3)
        *literal_states, step_bytes, step_fill = _fields(second, 10, 10, 10, 10, 20, 3)
        header_bytes, *step_states = _fields(third, 32, 10, 10, 10)
        self.symbols_left -= _STATES + literal_count + step_count
        if self.symbols_left < 0 or not 32 <= header_bytes < 2**10:
            raise ValueError("a block declares more than it can hold")
        start = at + header_bytes
        middle = start + literal_bytes
        end = middle + step_bytes

        frequencies = _frequencies(int.from_bytes(stream[at + 32 : start], "little"))
        *step_tables, literal_table = (_table(frequencies, *each) for each in _ALPHABETS)
        lanes = [literal_table] * 4, literal_states
        literals = bytes(_values(stream[start:middle], literal_fill, *lanes, literal_count))
        numbers = _values(stream[middle:end], step_fill, step_tables, step_states, 3 * step_count)
        ends = list(accumulate(numbers[::3], initial=0))
        runs = [literals[begin:stop] for begin, stop in pairwise(ends)]
        if ends[-1] > len(literals):
            raise ValueError("a block uses more literals than it has")
        return end, list(zip(runs, numbers[1::3], numbers[2::3]))


def _fields(word: int, *widths: int) -> list[int]:
    return [word >> at & (1 << n) - 1 for at, n in zip(accumulate(widths, initial=0), widths)]


def _frequencies(bits: int) -> Iterator[int]:
    while True:
        ones = (~bits & bits + 1).bit_length() - 1
        width, prefix, base = _FREQUENCY_CODES[min(ones, 4)]
        yield base + ((bits & (1 << width) - 1) >> prefix)
        bits >>= width


def _table(frequencies: Iterator[int], extras: Sequence[int], states: int) -> Table:
    """A symbol has as many states as its frequency, and together they lead to every state."""
    table: Table = []
    bases = accumulate([1 << extra for extra in extras], initial=0)
    for extra, base, frequency in zip(extras, bases, frequencies):
        if len(table) + frequency > states:
            raise ValueError("the frequencies of a block do not add up")
        for rank in range(frequency, 2 * frequency):
            width = states.bit_length() - rank.bit_length()
            table.append((width + extra, extra, (rank << width) - states, base))
    return table


def _values(
    payload: bytes, fill: int, tables: Sequence[Table], states: list[int], count: int
) -> list[int]:
    """The tables take turns. Bits are read from the end; `fill` + 1 of the last byte's are used."""
    bits = bin(int.from_bytes(payload + b"\1", "little"))[3:]
    at, values = 7 - fill, []
    for lane in islice(cycle(range(len(tables))), count):
        width, extra, state, base = tables[lane][states[lane]]
        number = int(bits[at : at + width], 2) if width else 0
        at += width
        states[lane] = state + (number >> extra)
        values.append(base + (number & (1 << extra) - 1))
    if count and at > len(bits):
        raise ValueError("a block is cut short")
    return values


def _lzvn_steps(payload: bytes) -> Iterator[Step]:
    """The simpler code of small blocks."""
    at = 0
    while (code := payload[at]) != 0x06:
        operand = int.from_bytes(payload[at + 1 : at + 3], "little")
        count, length, low = code >> 6, (code >> 3 & 7) + 3, code & 7
        if code >= 0xE0:  # literals alone, or a copy alone
            size, number = (1, code & 15) if code & 15 else (2, (operand & 255) + 16)
            count, length, distance = (number, 0, 0) if code < 0xF0 else (0, number, 0)
        elif code >> 5 == 5:
            size, count, distance = 3, code >> 3 & 3, operand >> 2
            length = (low << 2 | operand & 3) + 3
        elif code in (0x0E, 0x16):
            size, count, length, distance = 1, 0, 0, 0
        elif code >> 4 in (7, 13) or (low == 6 and not count):
            raise ValueError("a chunk is not LZFSE")
        else:
            size, distance = {6: (1, 0), 7: (3, operand)}.get(low, (2, low << 8 | operand & 255))
        at += size + count
        yield payload[at - count : at], length, distance
