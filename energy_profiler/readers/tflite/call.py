"""One operator with its operands, as a rule sees it."""

from typing import Any

from msgspec import Struct

from energy_profiler.ir.builder import Builder
from energy_profiler.ir.graph import Shape, Value
from energy_profiler.readers.damage import Damaged, decoding
from energy_profiler.readers.tflite.model import MAX_NUMBERS, Numbers


class Call(Struct):
    builder: Builder
    operands: list[Value | None]
    numbers: list[Numbers | None]  # each operand's contents, where they are few and known
    options: Any
    results: list[Value]  # shaped and typed like the outputs

    def __getitem__(self, position: int) -> Value:
        value = self.optional(position)
        if value is None:
            raise Damaged(f"an operator lacks its operand {position}")
        return value

    def optional(self, position: int) -> Value | None:
        return self.operands[position] if position < len(self.operands) else None

    def present(self, start: int = 0, stop: int | None = None) -> tuple[Value, ...]:
        return tuple(filter(None, self.operands[start:stop]))

    def option(self, name: str, default: Any = 0, *position: int) -> Any:
        """An operator may leave out its table of options."""
        with decoding():
            return getattr(self.options, name)(*position) if self.options else default

    def listed_option(self, name: str) -> list[int]:
        return [self.option(name, 0, at) for at in range(min(self.option(f"{name}Length"), MAX_NUMBERS))]

    def operand_or_number(self, position: int) -> Any:
        numbers = self.numbers[position]
        return numbers.item() if numbers is not None and numbers.size == 1 else self[position]

    @property
    def shape(self) -> Shape:
        return self.results[0].shape

    @property
    def dtype(self) -> str:
        return self.results[0].dtype
