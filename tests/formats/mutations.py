"""Random damage: to bytes, and to the structure of JSON that stays well formed."""

import json

ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    2**31,
    2**64,
    1e308,
    -0.5,
    "",
    "x",
    "../x",
    "\0",
    "\ud800",
    "你好",
    [],
    [[]],
    {},
    [0],
]
ODD_BYTES = [b"\0", b"\xff" * 4, b"\xef\xbb\xbf", b"[" * 5000, b"9" * 5000, b"NaN", b"1e999", b'"', b"\\ud800", b"\r\n"]


def damage_bytes(data, random):
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 2, 8])):
        # Headers and directories lie at the ends.
        near = random.randrange(min(len(data), 300) + 1)
        at = random.choice([near, len(data) - near, random.randrange(len(data) + 1)])
        match random.randrange(5):
            case 0:
                data[at : at + 1] = bytes(byte ^ 1 << random.randrange(8) for byte in data[at : at + 1])
            case 1:
                data[at : at + 1] = random.randbytes(1)
            case 2:
                data[at : at + random.randrange(5)] = random.choice(ODD_BYTES)
            case 3:
                data[at:at] = data[at : at + random.randrange(200)]
            case 4:
                del data[at : random.choice([at + 1, at + 50, None])]
    return bytes(data)


def damage_json(data, random):
    """Replaces or removes a few values. It walks down from the top, so that long lists do not get all the damage."""
    top = [json.loads(data)]
    for _ in range(random.choice([1, 1, 3])):
        holder, key = top, 0
        while isinstance(holder[key], dict | list) and holder[key] and random.random() < 0.93:
            holder = holder[key]
            key = random.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        if holder is not top and random.random() < 0.25:
            del holder[key]
        else:
            holder[key] = json.loads(json.dumps(random.choice(ODD_VALUES)))
    return json.dumps(top[0]).encode()


def damage_either(data, random):
    return random.choice([damage_bytes, damage_json])(data, random)
