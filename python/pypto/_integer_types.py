"""What a run-time integer stands for, which decides what `~` means and whether it is a mask beside a tensor."""

from __future__ import annotations

import enum


class IntegerType(enum.Enum):
    """Values of every type compute in 64 bits. An element follows PyTorch, and anything else follows Python."""

    INT = enum.auto()
    BOOL = enum.auto()
    ELEMENT = enum.auto()
    """Of a signed dtype, or computed from elements."""
    BOOL_ELEMENT = enum.auto()
    UINT8_ELEMENT = enum.auto()
    UINT16_ELEMENT = enum.auto()
    UINT32_ELEMENT = enum.auto()
    MIXED = enum.auto()
    """One type on one path, and one with another `~` on another."""

    @property
    def is_bool(self) -> bool:
        return self in (IntegerType.BOOL, IntegerType.BOOL_ELEMENT)

    @property
    def is_element(self) -> bool:
        return self not in (IntegerType.INT, IntegerType.BOOL)

    @property
    def all_ones(self) -> int:
        """`~0`."""
        return _ALL_ONES.get(self, -1)


_STAY_IN_RANGE = ("and_", "or_", "xor", "rshift", "floordiv", "mod", "min", "max")
_ALL_ONES = {
    IntegerType.BOOL_ELEMENT: 1,
    IntegerType.UINT8_ELEMENT: 2**8 - 1,
    IntegerType.UINT16_ELEMENT: 2**16 - 1,
    IntegerType.UINT32_ELEMENT: 2**32 - 1,
}


def of_element(dtype_name: str) -> IntegerType:
    return IntegerType.__members__.get(f"{dtype_name.removeprefix('DT_')}_ELEMENT", IntegerType.ELEMENT)


def of_result(operation: str, a: IntegerType, b: IntegerType) -> IntegerType:
    """As PyTorch promotes, if either is an element."""
    is_element = a.is_element or b.is_element
    if operation in ("eq", "ne", "lt", "le"):
        return IntegerType.BOOL_ELEMENT if is_element else IntegerType.BOOL
    is_logical = operation in ("and_", "or_", "xor", "min", "max") or (operation == "mul" and is_element)
    if a.is_bool and b.is_bool and is_logical:
        return IntegerType.BOOL_ELEMENT if is_element else IntegerType.BOOL
    elements = {each for each in (a, b) if each.is_element and not each.is_bool}
    if IntegerType.MIXED in elements and operation in (*_STAY_IN_RANGE, "mul"):
        return IntegerType.MIXED
    if elements and operation in _STAY_IN_RANGE and all(each.all_ones > 0 for each in elements):
        return max(elements, key=lambda each: each.all_ones)
    return IntegerType.ELEMENT if is_element else IntegerType.INT


def either(a: IntegerType, b: IntegerType) -> IntegerType:
    """The type of a name that has one on one path and one on another. A number takes the type of an element."""
    if a is b or not (a.is_element or b.is_element):
        return a if a is b else IntegerType.INT
    if a.is_element and b.is_element:
        return IntegerType.MIXED
    element, number = (a, b) if a.is_element else (b, a)
    return IntegerType.MIXED if element.is_bool and not number.is_bool else element
