"""Reads a binding: one line that says how a vendor's function carries an operation's fields.

!cuMemsetD8[_ptds](destination, value:1, width); element_size=1 height=1 ~pitch

!              replay never calls this function, and uses another binding instead
[_ptds]        there is a twin with this suffix, whose null stream is the thread's own
field          the field's value; `field:4` if it is not of the field's own width
&field         a pointer through which the call returns the field
field[]        a pointer to a list, and `#field` the length of the binding's lists
*Struct        a pointer to a struct, and `Struct` the struct by value
$raw           a value that a conversion relates to fields
?kind          the tag of a union, a node kind: the binding applies only if it matches
_              not recorded, and zero in a replay; `_:64` is 64 such bytes by value
field=value    (after `;`) what the function implies
~field         (after `;`) the function does the same whatever this field holds
<7             (after `;`) only before this major release; the next binding is for later ones
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from graphreel.spec.conversions import CONVERSIONS, Conversion
from graphreel.spec.enumeration import Vendor
from graphreel.spec.fields import FIELDS
from graphreel.spec.structs import STRUCTS

Form = Literal["value", "out", "list", "count", "pointer", "struct", "raw", "tag", "ignored"]
_SIGILS: dict[str, Form] = {"&": "out", "#": "count", "*": "pointer", "$": "raw", "?": "tag"}
_BINDING = re.compile(r"(!?)(\w+)(?:\[(\w+)\])?\((.*)\)(?:;(.*))?", re.DOTALL)


@dataclass(frozen=True)
class Term:
    """A parameter, or a member of a struct."""

    form: Form
    name: str
    width: int
    """Bytes of the value: the size of a struct, or of what an `out` parameter points to."""
    offset: int = 0
    member: str = ""
    members: tuple["Term", ...] = ()
    """Of a struct, with nested structs flattened."""


@dataclass(frozen=True)
class Binding:
    vendor: Vendor
    symbol: str
    parameters: tuple[Term, ...]
    constants: dict[str, int] = field(hash=False)
    irrelevant: frozenset[str]
    replays: bool
    per_thread: bool = False
    before_release: int = 0

    def terms(self) -> Iterator[Term]:
        for parameter in self.parameters:
            yield from parameter.members or (parameter,)

    @property
    def unrecorded_terms(self) -> list[Term]:
        """A trace does not show whether these pointers were null, or these flags were set."""
        return [
            term
            for term in dict.fromkeys((*self.parameters, *self.terms()))
            if term.form in ("pointer", "out", "list") or (term.form, term.width) == ("ignored", 4)
        ]

    @property
    def conversions(self) -> list[Conversion]:
        raws = {term.name for term in self.terms() if term.form == "raw"}
        return [conversion for conversion in CONVERSIONS if raws.intersection(conversion.raws)]

    @property
    def carried(self) -> set[str]:
        """The fields that reach the function, or come back from it."""
        direct = {term.name for term in self.terms() if term.form in ("value", "out", "list")}
        return direct.union(*(conversion.fields for conversion in self.conversions))


def parse_term(text: str) -> Term:
    text, _, width = text.partition(":")
    form = _SIGILS.get(text[0], "list" if text.endswith("[]") else "value")
    name = text.lstrip("&#*$?").removesuffix("[]")
    if name in STRUCTS:
        size, members = STRUCTS[name]
        form = "pointer" if form == "pointer" else "struct"
        return Term(form, name, size, members=tuple(_parse_members(members)))
    if name == "_":
        form = "ignored"
    natural = FIELDS[name].width if form in ("value", "out") else 4 if form == "tag" else 8
    return Term(form, name, int(width or natural))


def _parse_members(text: str) -> Iterator[Term]:
    for member, offset, inside in re.findall(r"([\w.]+)@(\d+)=(\S+)", text):
        term = parse_term(inside)
        for part in term.members or (term,):
            path = f"{member}.{part.member}" if part.member else member
            yield replace(part, offset=int(offset) + part.offset, member=path)


def parse_bindings(vendor: Vendor, text: str) -> Iterator[Binding]:
    """The binding, then its per-thread twin if it has one."""
    match = _BINDING.fullmatch(text.strip())
    if not match:
        raise ValueError(f"not a binding: {text}")
    never_replayed, symbol, twin, parameters, implied = match.groups("")
    constants = {}
    for name, value in re.findall(r"(\w+)=(\w+)", implied):
        enum = FIELDS[name].enum
        constants[name] = enum[value] if enum else int(value)
    binding = Binding(
        vendor,
        symbol,
        tuple(map(parse_term, parameters.replace(",", " ").split())),
        constants,
        frozenset(re.findall(r"~(\w+)", implied)),
        replays=not never_replayed,
        before_release=int("".join(re.findall(r"<(\d+)", implied)) or 0),
    )
    yield binding
    if twin:
        yield replace(binding, symbol=symbol + twin, per_thread=True)
