"""The types of number that a tensor can hold."""

from typing import Literal, Self

Family = Literal["complex", "float", "int", "bool"]


class DType(str):
    """It equals its own name, so users' rules can test ``dtype == "int8"``. Signedness changes no cost."""

    bits: int
    family: Family
    is_float: bool  # complex numbers too

    def __new__(cls, name: str, bits: int, family: Family) -> Self:
        dtype = super().__new__(cls, name)
        dtype.bits, dtype.family, dtype.is_float = bits, family, family in ("float", "complex")
        return dtype

    def __getnewargs__(self) -> tuple[str, int, Family]:  # type: ignore[override]
        return str(self), self.bits, self.family

    def bytes_of(self, elements: int) -> int:
        """Narrow numbers are packed."""
        return (elements * self.bits + 7) // 8


DTYPES: dict[str, DType] = {
    str(dtype): dtype
    for dtype in (
        *(DType(f"complex{bits}", bits, "complex") for bits in (64, 128)),
        *(DType(f"float{bits}", bits, "float") for bits in (8, 16, 32, 64)),
        DType("bfloat16", 16, "float"),
        *(DType(f"int{bits}", bits, "int") for bits in (4, 8, 16, 32, 64)),
        DType("bool", 8, "bool"),
    )
}
FLOATS = frozenset(dtype for dtype in DTYPES.values() if dtype.is_float)
REAL_FLOATS = frozenset(dtype for dtype in DTYPES.values() if dtype.family == "float")
