"""Sets of named constants that the vendors number in their own ways."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

Vendor = Literal["cuda", "hip"]
VENDORS: tuple[Vendor, ...] = ("cuda", "hip")

# A trace holds CUDA's number for a name. A constant that only HIP has is stored above this.
HIP_ONLY = 100_000


def numbered(text: str) -> dict[str, int]:
    """Reads `A B C=7 D` as C reads an enum."""
    numbers, following = {}, 0
    for word in text.split():
        name, _, number = word.partition("=")
        numbers[name] = int(number, 0) if number else following
        following = numbers[name] + 1
    return numbers


@dataclass(frozen=True, eq=False)
class Enumeration:
    """Names with each vendor's numbers. A *code* is the vendor-neutral number in a trace."""

    name: str
    cuda: dict[str, int] = field(repr=False)
    hip: dict[str, int] = field(repr=False)
    is_mask: bool = False

    def numbers(self, vendor: Vendor) -> dict[str, int]:
        return self.cuda if vendor == "cuda" else self.hip

    @cached_property
    def codes(self) -> dict[str, int]:
        offset = 0 if self.is_mask else HIP_ONLY
        return {name: offset + number for name, number in self.hip.items()} | self.cuda

    @cached_property
    def _names(self) -> dict[int, str]:
        return {code: name for name, code in self.codes.items()}

    def __getitem__(self, name: str) -> int:
        return self.codes[name]

    def name_of(self, code: int) -> str:
        if not self.is_mask:
            return self._names.get(code, str(code % HIP_ONLY if code > 0 else code))
        bits = [1 << bit for bit in range(code.bit_length()) if code >> bit & 1]
        return "|".join(self._names.get(bit, hex(bit)) for bit in bits) or "0"

    def from_vendor(self, number: int, vendor: Vendor) -> int:
        if vendor == "cuda":
            return number
        if self.is_mask:
            known = {name: bit for name, bit in self.hip.items() if number & bit}
            return number & ~sum(known.values()) | sum(self.codes[name] for name in known)
        named = (self.codes[name] for name, own in self.hip.items() if own == number)
        return next(named, HIP_ONLY + number)

    def to_vendor(self, code: int, vendor: Vendor) -> int | None:
        """The vendor's number for a code, or None if the vendor has no such constant."""
        numbers = self.numbers(vendor)
        if self.is_mask:
            known = [name for name in numbers if code & self.codes[name]]
            whole = sum(self.codes[name] for name in known) == code
            return sum(numbers[name] for name in known) if whole else None
        if code in self._names:
            return numbers.get(self._names[code])
        # A constant newer than this table still means something to the vendor that it came from.
        return code % HIP_ONLY if (code >= HIP_ONLY) == (vendor == "hip") else None


def enumeration(name: str, cuda: str, hip: str | None = None, mask: bool = False) -> Enumeration:
    return Enumeration(name, numbered(cuda), numbered(cuda if hip is None else hip), mask)
