"""Changes to numbers, bytes and JSON that suit any format."""

import copy
import json
import math

SMALL = [-4, -3, -2, -1, -1, 0, 0, 0, 1, 1, 2, 2, 3, 4, 5, 6, 7, 8, 16]
LARGE = [255, 1000, 10**5, 2**24, 2**31 - 1, -(2**31), 2**32, 2**40, 2**63 - 1, -(2**63), 10**30]
FLOATS = [0.0, -0.0, 0.5, -1.0, 1.5, 2.0, 1e-30, 1e9, 3e38, -3e38, 1e300, math.inf, math.nan]
TEXTS = ["", " ", "x", "a b", "a,b", "/", "..", "../x", "\0", "\n", "é", "\U0001f600", "a" * 300]
OTHERS = [None, None, True, False, [], {}, [[]], [None], "\ud800", 10**400]


def repeats(rng):
    """Mostly one change, since the first fault in a file hides the others."""
    return range(rng.choice([1, 1, 1, 1, 2, 2, 3]))


def integer(rng, old=0, bits=None):
    near = [old + 1, old - 1, -old, old * 2]
    new = rng.choice(rng.choice([near, SMALL, SMALL, LARGE]))
    return new if bits is None else max(-(2 ** (bits - 1)), min(new, 2 ** (bits - 1) - 1))


def resized(rng, items, spare):
    """A list with an item fewer, an item more, or another order."""
    items, at = list(items), rng.randint(0, max(len(items) - 1, 0))
    if not items:
        return [spare] * rng.randint(1, 4)
    shuffled = rng.sample(items, len(items))
    longer = [*items[: at + 1], *items[at:]]
    return rng.choice([items[:at] + items[at + 1 :], longer, shuffled, items[:at], items * 2])


def integers(rng, old, bits=None):
    if not old or rng.random() < 0.3:
        return resized(rng, old, integer(rng, 1, bits))
    new, at = list(old), rng.randrange(len(old))
    new[at] = integer(rng, old[at], bits)
    return [new[at]] * len(new) if rng.random() < 0.15 else new


def damaged(rng, data):
    data = bytearray(data)
    for _ in repeats(rng):
        # Headers and tables lie at the ends.
        reach = min(len(data), rng.choice([64, 512, len(data), len(data)]))
        at = rng.randint(0, reach) if rng.random() < 0.8 else len(data) - rng.randint(0, reach)
        size, other = rng.choice([1, 2, 4, 8]), rng.randint(0, len(data))
        match rng.randrange(10):
            case 0 | 1 | 2:
                data[at : at + 1] = bytes(
                    byte ^ 1 << rng.randrange(8) for byte in data[at : at + 1]
                )
            case 3 | 4:
                data[at : at + 1] = rng.randbytes(1)
            case 5 | 6:
                number = integer(rng, bits=8 * size)
                data[at : at + size] = number.to_bytes(size, "little", signed=True)
            case 7:
                data[at : at + rng.choice([0, size * 4])] = data[other : other + size * 4]
            case 8:
                del data[at : at + size]
            case 9:
                del data[at:]
    return bytes(data)


def damage_file(rng, path):
    path.write_bytes(damaged(rng, path.read_bytes()))


def _slots(tree, is_dull):
    """(container, key) for every item in the tree."""
    slots, waiting = [], [tree]
    for item in waiting:
        for key in item if isinstance(item, dict) else range(len(item)):
            if not is_dull(key):
                slots.append((item, key))
                waiting += [item[key]] * isinstance(item[key], dict | list)
    return slots


def _like(rng, old, texts):
    if isinstance(old, bool):
        return not old
    if isinstance(old, int):
        return integer(rng, old)
    if isinstance(old, float):
        return rng.choice(FLOATS)
    if isinstance(old, str):
        return rng.choice(rng.choice([texts or TEXTS, texts or TEXTS, TEXTS]))
    if isinstance(old, list):
        return integers(rng, old) if {*map(type, old)} <= {int} else resized(rng, old, 1)
    return rng.choice([integer(rng), integers(rng, [1, 2]), rng.choice(FLOATS), True])


def change_tree(rng, tree, donor, is_dull=lambda key: False):
    """Change parsed JSON in place. `donor` is another of its kind, which lends keys and values."""
    lent = _slots(donor, is_dull)
    for _ in repeats(rng):
        if not (slots := _slots(tree, is_dull)):
            return
        (holder, key), (lender, lent_key) = rng.choice(slots), rng.choice(lent)
        texts = [item[k] for item, k in slots if isinstance(item[k], str)]
        namesakes = [item[k] for item, k in slots + lent if k == key]
        match rng.randrange(10):
            case 0:
                del holder[key]
            case 1:
                holder[key] = copy.deepcopy(rng.choice(rng.choice([OTHERS, TEXTS, FLOATS, SMALL])))
            case 2 if isinstance(holder, dict) and isinstance(lender, dict):
                holder[lent_key] = copy.deepcopy(lender[lent_key])
            case 2 | 3 | 4:
                holder[key] = copy.deepcopy(rng.choice(namesakes))
            case _:
                holder[key] = copy.deepcopy(_like(rng, holder[key], texts))


def changed_json(rng, text, donor_text, **options):
    tree = json.loads(text)
    change_tree(rng, tree, json.loads(donor_text), **options)
    return json.dumps(tree)
