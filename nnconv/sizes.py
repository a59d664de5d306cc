"""Sizes: integers, or expressions over the free sizes of a model's inputs.

An expression is a polynomial in one canonical form, so `==` means "equal for every input" and `!=`
only "not known to be equal". Free sizes are at least 1, unless they are made with another bound.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import count
from math import gcd, inf, prod
from typing import NamedTuple, TypeAlias, TypeGuard

from nnconv.errors import UnsupportedError

_MAX_TERMS = 256
_MAX_NESTING = 32
_MAX_TEXT = 2**14
"""Past any of these a size is unknown, which keeps the work on one bounded."""

_USUAL_SIZE = 256

_remembered = lru_cache(maxsize=4096, typed=True)
"""A model repeats the same few sizes at every layer."""


class Atom:
    """A factor that is not a polynomial: a "free" or "unknown" size, "//", "min" or "max"."""

    __slots__ = ("_hash", "args", "kind", "low", "name", "nesting", "text")

    def __init__(
        self, kind: str, args: tuple[Size, ...] = (), name: str = "", low: float = 0
    ) -> None:
        self.kind = kind
        self.args = args
        self.name = name
        self._hash = hash((kind, args, name))
        inner = [atom for arg in args for factors, _ in _terms(arg) for atom in factors]
        self.nesting: int = max([atom.nesting + 1 for atom in inner], default=0)
        texts = [*map(str, args)]
        if kind == "//":
            top, bottom = (f"({text})" if " " in text or "*" in text else text for text in texts)
            self.text = f"({top}//{bottom})"
        else:
            self.text = name or f"{kind}({', '.join(texts)})"
        lows = [lower_bound(arg) for arg in args]
        self.low: float
        if kind == "//":
            self.low = -inf if min(lows) < 0 else lows[0] // args[1] if is_fixed(args[1]) else 0
        else:
            self.low = {"min": min, "max": max}[kind](lows) if args else low

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Atom)
            and self._hash == other._hash
            and self.low == other.low
            and (self.kind, self.name, self.args) == (other.kind, other.name, other.args)
        )

    def __str__(self) -> str:
        return self.text


class Term(NamedTuple):
    factors: tuple[Atom, ...]
    coefficient: int


class Expr:
    """A sum of terms that is not a plain integer. Use it like one."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: frozenset[Term]) -> None:
        self.terms = terms
        self._hash = hash(terms)

    @property
    def atom(self) -> Atom | None:
        """The atom, if the expression is nothing more."""
        (factors, coefficient), *others = self.terms
        return factors[0] if not others and len(factors) == 1 and coefficient == 1 else None

    def ordered_terms(self) -> list[Term]:
        """Terms and factors in an order that is the same in every process, constant last."""
        terms = [Term(tuple(sorted(factors, key=str)), k) for factors, k in self.terms]
        return sorted(terms, key=lambda term: (-len(term.factors), [*map(str, term.factors)]))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.terms == other.terms

    def __add__(self, other: Size) -> Size:
        return _add(self, other if isinstance(other, Expr) else int(other))

    def __mul__(self, other: Size) -> Size:
        return _multiply(self, other if isinstance(other, Expr) else int(other))

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _floor_divide(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return _floor_divide(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - self // other * other

    def __rmod__(self, other: Size) -> Size:
        return other - other // self * self

    __radd__ = __add__
    __rmul__ = __mul__

    def __repr__(self) -> str:
        terms = []
        for factors, k in self.ordered_terms():
            shown = factors if k == 1 and factors else (k, *factors)
            terms.append("*".join(map(str, shown)))
        return " + ".join(terms).replace("+ -", "- ")


Size: TypeAlias = int | Expr
Shape: TypeAlias = tuple[Size, ...]

_unknown_numbers = count()


def free(name: str, low: float = 1) -> Expr:
    """The free size of this name, which is at least `low`."""
    return of_atom(Atom("free", name=name, low=low))


def unknown(low: float = 0) -> Expr:
    """A size that depends on data, is at least `low`, and is equal to nothing but itself."""
    return of_atom(Atom("unknown", name=f"?{next(_unknown_numbers)}", low=low))


def of_atom(atom: Atom) -> Expr:
    if atom.args and (atom.nesting > _MAX_NESTING or len(atom.text) > _MAX_TEXT):
        return unknown(atom.low)
    return Expr(frozenset([Term((atom,), 1)]))


def is_fixed(size: Size) -> TypeGuard[int]:
    return not isinstance(size, Expr)


def is_static(shape: Iterable[Size]) -> TypeGuard[tuple[int, ...]]:
    return Expr not in map(type, shape)


def fixed(size: Size, what: str) -> int:
    """The size as a number, or a refusal that says which input sizes to fix."""
    if isinstance(size, Expr):
        raise FreeSizeError(f"{what} must be fixed, but is {size}", size)
    return size


def static(shape: Iterable[Size], what: str) -> tuple[int, ...]:
    return tuple([fixed(size, what) for size in shape])


class FreeSizeError(UnsupportedError):
    """Refused only because a size is free. The pipeline adds the option that would fix it."""

    def __init__(self, message: str, size: Expr) -> None:
        super().__init__(message)
        self.size = size


def product(sizes: Iterable[Size]) -> Size:
    return prod(sizes)


def ceil_divide(size: Size, divisor: int) -> Size:
    return (size + (divisor - 1)) // divisor


def leaves(size: Size) -> Iterator[Atom]:
    """The free and unknown sizes that a size depends on."""
    for factors, _ in _terms(size):
        for atom in factors:
            if not atom.args:
                yield atom
            for arg in atom.args:
                yield from leaves(arg)


def depends_on_data(*sizes: Size) -> bool:
    return any(atom.kind == "unknown" for size in sizes for atom in leaves(size))


def has_choice(size: Size) -> bool:
    """Whether its formula has a minimum, a maximum or a free divisor, which bounds may decide."""
    atoms = [atom for factors, _ in _terms(size) for atom in factors if atom.args]
    return any(
        atom.kind != "//" or not is_fixed(atom.args[1]) or has_choice(atom.args[0])
        for atom in atoms
    )


def evaluate(size: Size, values: Mapping[str, Size]) -> Size:
    """Substitute free sizes by name."""

    def value_of(atom: Atom) -> Size:
        if not atom.args:
            return values.get(atom.name, of_atom(atom))
        return _COMBINE[atom.kind](*[evaluate(arg, values) for arg in atom.args])

    return sum(product(map(value_of, factors)) * k for factors, k in _terms(size))


@_remembered
def typical(size: Size) -> int:
    """For estimates: what a size is if the free ones are usual, and at least 1."""
    usual = evaluate(size, {atom.name: _USUAL_SIZE for atom in leaves(size)})
    return max(usual, 1) if is_fixed(usual) else _USUAL_SIZE


@_remembered
def lower_bound(size: Size) -> float:
    """A number that the size is never below."""
    low = 0.0
    for factors, k in _terms(size):
        if factors and (k < 0 or any(atom.low < 0 for atom in factors)):
            return _bound_without_a_floor(size)
        low += k * prod(atom.low for atom in factors)
    return low


def upper_bound(size: Size) -> float:
    """A number that the size is never above."""
    atom = size.atom if isinstance(size, Expr) else None
    if atom and atom.kind in ("min", "max"):
        return {"min": min, "max": max}[atom.kind](map(upper_bound, atom.args))
    return -lower_bound(-size)


def _bound_without_a_floor(size: Size) -> float:
    """a // d lies between (a - d + 1) / d and a / d, which gives the bounds of a remainder."""
    terms = size.ordered_terms() if isinstance(size, Expr) else []
    for factors, k in sorted(terms, key=lambda term: term.coefficient > 0):
        if len(factors) == 1 and factors[0].kind == "//":
            top, divisor = factors[0].args
            if is_fixed(divisor):
                top = top if k < 0 else top - divisor + 1
                low = lower_bound((size - of_atom(factors[0]) * k) * divisor + top * k)
                return low if low == -inf else -(-low // divisor)
    return -inf


def least_to_be_positive(size: Size) -> tuple[str, int] | None:
    """For a size that rises with one free size: its name, and where the first reaches 1."""
    atoms = set(leaves(size))
    if [atom.kind for atom in atoms] != ["free"] or not _rises(size):
        return None
    name = atoms.pop().name
    least = bisect_left(range(2**31), True, key=lambda n: at_most(1, evaluate(size, {name: n})))
    return (name, least) if least < 2**31 else None


def _rises(size: Size) -> bool:
    return all(
        k > 0
        and len(factors) == 1
        and all(map(_rises, factors[0].args))
        and (factors[0].kind != "//" or is_fixed(factors[0].args[1]))
        for factors, k in _terms(size)
        if factors
    )


@_remembered
def at_most(a: Size, b: Size) -> bool:
    """Whether a <= b for every input."""
    if lower_bound(b - a) >= 0:
        return True
    return any(at_most(arg, b) for arg in _arguments(a, "min") if arg != a) or any(
        at_most(a, arg) for arg in _arguments(b, "max") if arg != b
    )


@_remembered
def minimum(*sizes: Size) -> Size:
    return _extreme("min", sizes, at_most)


@_remembered
def maximum(*sizes: Size) -> Size:
    return _extreme("max", sizes, lambda a, b: at_most(b, a))


def _extreme(kind: str, sizes: Iterable[Size], beats: Callable[[Size, Size], bool]) -> Size:
    kept: list[Size] = []
    for size in (arg for given in sizes for arg in _arguments(given, kind)):
        if not any(beats(other, size) for other in kept):
            kept = [other for other in kept if not beats(size, other)] + [size]
    return kept[0] if len(kept) == 1 else of_atom(Atom(kind, tuple(sorted(kept, key=str))))


def _arguments(size: Size, kind: str) -> tuple[Size, ...]:
    atom = size.atom if isinstance(size, Expr) else None
    return atom.args if atom and atom.kind == kind else (size,)


def _terms(size: Size) -> Iterable[Term]:
    return size.terms if isinstance(size, Expr) else [Term((), int(size))]


def _sum(terms: Iterable[Term]) -> Size:
    total: dict[tuple[Atom, ...], int] = {}
    for factors, k in terms:
        total[factors] = total.get(factors, 0) + k
    kept = frozenset(Term(factors, k) for factors, k in total.items() if k)
    if len(kept) > _MAX_TERMS:  # it may be a difference, which is how sizes are compared
        is_positive = all(k > 0 and all(atom.low >= 0 for atom in own) for own, k in kept)
        return unknown(0 if is_positive else -inf)
    return Expr(kept) if any(term.factors for term in kept) else total.get((), 0)


@_remembered
def _add(a: Expr, b: Size) -> Size:
    return _sum([*a.terms, *_terms(b)])


@_remembered
def _multiply(a: Expr, b: Size) -> Size:
    return _sum(
        Term(tuple(sorted(left + right, key=hash)), j * k)
        for left, j in a.terms
        for right, k in _terms(b)
    )


@_remembered
def _floor_divide(top: Size, bottom: Size) -> Size:
    if isinstance(bottom, Expr):
        if at_most(0, top) and at_most(top + 1, bottom):
            return 0
        if at_most(top, -1) and at_most(-top, bottom):
            return -1
        exact = _divide_exactly(top, bottom)
        return of_atom(Atom("//", (top, bottom))) if exact is None else exact
    if not isinstance(top, Expr):
        return top // bottom
    if bottom < 0:
        return _floor_divide(-top, -bottom)
    uneven = [k for factors, k in top.terms if factors and k % bottom]
    if uneven and max(uneven) < 0:  # so that n + -n % d is d * ceil(n / d)
        return -ceil_divide(-top, bottom)
    whole = _sum(Term(factors, k // bottom) for factors, k in top.terms)
    rest = _sum(Term(factors, k % bottom) for factors, k in top.terms)
    if not isinstance(rest, Expr):
        return whole
    common = gcd(bottom, *[k for factors, k in rest.terms if factors])
    if common > 1:
        return whole + rest // common // (bottom // common)
    for factors, k in rest.ordered_terms():
        if k == 1 and len(factors) == 1 and factors[0].kind == "//":
            inner, divisor = factors[0].args
            if is_fixed(divisor):  # (a // m + b) // n == (a + b * m) // (m * n)
                others = rest - of_atom(factors[0])
                return whole + (inner + others * divisor) // (divisor * bottom)
    return whole + of_atom(Atom("//", (rest, bottom)))


def _divide_exactly(top: Size, bottom: Expr) -> Size | None:
    """Polynomial long division, or None if something is left over."""

    def leading(size: Size) -> Term:
        return max(_terms(size), key=lambda t: (len(t.factors), [*map(hash, t.factors)][::-1]))

    divisor = leading(bottom)
    quotient: Size = 0
    for _ in range(_MAX_TERMS):
        if top == 0:
            return quotient
        factors, k = leading(top)
        left = list(factors)
        for atom in divisor.factors:
            if atom not in left:
                return None
            left.remove(atom)
        if k % divisor.coefficient:
            return None
        step = _sum([Term(tuple(left), k // divisor.coefficient)])
        quotient, top = quotient + step, top - step * bottom
    return None


_COMBINE: dict[str, Callable[..., Size]] = {"//": _floor_divide, "min": minimum, "max": maximum}
