"""Writes the recorder's wrappers and tables from the spec.

usage: python -m graphreel.tracer.generate FOLDER

On x86-64 and aarch64 every integer or pointer parameter travels in a 64-bit slot, so the wrappers
need no vendor header: they take each parameter as a word, and read structs at the spec's offsets.
"""

import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from graphreel.spec import FIELDS, OPERATIONS, UNKNOWN, VENDORS, Operation, enums
from graphreel.spec.environment import RECORDED_VARIABLES
from graphreel.spec.fields import DIAGNOSTICS
from graphreel.spec.hooks import HOOKED_FUNCTIONS, UNWRAPPED
from graphreel.spec.notation import Binding, Term
from graphreel.spec.operation import OBSERVERS

HEADER = """\
// Generated from the spec.
#pragma once
enum Operation {{ {operations}, OPERATION_COUNT }};
enum Field {{ {fields}, FIELD_COUNT }};
enum Symbol {{ {symbols}, SYMBOL_COUNT, LAST_WRAPPED = SYMBOL_COUNT - 1, {unwrapped} }};
enum MemoryKind {{ MEMORY_NONE, {memory_kinds} }};
{constants}
struct Call;
{prototypes}
"""

SOURCE = """\
// Generated from the spec.
#include "wrapper.h"

{wrappers}

const SymbolInfo symbols[SYMBOL_COUNT] = {{
{symbols}
}};

const OperationInfo operations[OPERATION_COUNT] = {{
{operations}
}};

const unsigned char attribute_sizes[ATTRIBUTE_IDS] = {{{attribute_sizes}}};
const char *const recorded_variables[] = {{{variables}, NULL}};
const char journal_schema[] = {schema};
"""

# The exported function serves linked calls. The other is what dlsym and GetProcAddress hand out.
ENTRY_POINTS = """\
EXPORT {returns} {symbol}({parameters}) {{
  return through_{symbol}(linked(S_{symbol}, __builtin_return_address(0)){arguments});
}}
static {returns} handed_{symbol}({parameters}) {{
  return through_{symbol}(handed_real[S_{symbol}]{arguments});
}}
"""

RECORDING = """\
static int through_{symbol}(void *real{more_parameters}) {{
  int (*function)({parameters}) = real;
  Call call;
{ahead}
  if (!call_open(&call, {vendor}, real)) return {pass_on};
{arms}
}}
"""

ARM = """\
  if ({condition}) {{
    call_begin(&call, S_{symbol}, OP_{operation}, {per_thread});
    {before}
    call_enter(&call, RETURN_SLOT);
    call_returned(&call, function({arguments}));
    {after}
    return call_close(&call);
  }}"""

WATCHING = """\
static uint64_t through_{symbol}(void *real{more_parameters}) {{
  uint64_t result = ((uint64_t (*)({parameters}))real)({arguments});
  int error = errno;
  {hook}(&(Watched){{S_{symbol}, real, result, RETURN_SLOT, {{{arguments}}}}});
  errno = error;
  return result;
}}
"""

MEMORY_KINDS = sorted({each.allocates for each in OPERATIONS if each.allocates})
UNSIGNED = {1: "uint8_t", 2: "uint16_t", 4: "uint32_t", 8: "uint64_t"}
Arm = tuple[Operation, Binding]


def c_type(term: Term) -> str:
    if term.form == "struct" or (term.form == "ignored" and term.width > 8):
        return f"Bytes{term.width}"
    return "uint64_t"


def reads(binding: Binding) -> Iterator[tuple[Term, str]]:
    """Each term with the C expression of its value."""
    for index, parameter in enumerate(binding.parameters):
        base = f"(uintptr_t)&p{index}" if parameter.form == "struct" else f"p{index}"
        for member in parameter.members:
            yield member, f"load({base}, {member.offset}, {member.width})"
        if parameter.form == "out":
            yield parameter, f"load({base}, 0, {parameter.width})"
        elif not parameter.members and parameter.form != "ignored":
            yield parameter, f"({UNSIGNED[parameter.width]})p{index}"


def conversions(binding: Binding, after_call: bool) -> Iterator[str]:
    raws = {term.name: value for term, value in reads(binding) if term.form == "raw"}
    for conversion in binding.conversions:
        if conversion.after_call == after_call:
            arguments = ", ".join(raws.get(raw, "0") for raw in conversion.raws)
            yield f"convert_{conversion.name}(&call, {arguments});"


def hooks(operation: Operation, when: str) -> Iterator[str]:
    for observer in operation.observers.split():
        if when in OBSERVERS[observer].hooks:
            condition = OBSERVERS[observer].only_if
            hook = f"{observer}_{when}(&call);"
            yield f"if ({condition}) {hook}" if condition else hook


def assignment(operation: Operation, name: str, value: object) -> str:
    return f"call.fields[{operation.fields.index(name)}] = {value};  // {name}"


def statements_before(operation: Operation, binding: Binding) -> Iterator[str]:
    values = list(reads(binding))
    count = next((value for term, value in values if term.form == "count"), "0")
    for name, code in binding.constants.items():
        enum = FIELDS[name].enum
        yield assignment(operation, name, enum.to_vendor(code, binding.vendor) if enum else code)
    for term, value in values:
        if term.form == "value" and term.name not in operation.returned:
            yield assignment(operation, term.name, value)
        elif term.form == "list":
            size = FIELDS[term.name].width
            yield f"set_list(&call, F_{term.name}, AT({value}), {count}, {size});"
    if "stream" in operation.inputs.split():
        yield "name_default_stream(&call);"
    yield from conversions(binding, after_call=False)
    yield from hooks(operation, "before")
    yield "if (chosen.values) values_before(&call);"
    if operation.name == "launch_graph":
        yield "if (chosen.values) p0 = values_exec_to_launch(p0);"
        yield "if (chosen.timing) p0 = timing_exec_to_launch(p0);"


def bad_arguments(operation: Operation, binding: Binding) -> Iterator[str]:
    """C conditions, each true if an argument that the trace does not show can explain a failure."""
    values = dict(reads(binding))
    count = next((value for term, value in values.items() if term.form == "count"), "0")
    unrecorded = binding.unrecorded_terms
    for index, term in enumerate(binding.parameters):
        is_optional = term.name in DIAGNOSTICS and operation.name == "instantiate"
        if term in unrecorded and term.form != "list" and not is_optional:
            yield f"(uint32_t)p{index}" if term.form == "ignored" else f"!p{index}"
    for term in unrecorded:
        if term.form == "list" and term.name != "edge_data":
            yield f"(!{values[term]} && {count})"


def statements_after(operation: Operation, binding: Binding) -> Iterator[str]:
    if "bad_argument" in operation.fields and (tests := [*bad_arguments(operation, binding)]):
        yield f"if (call.result) {assignment(operation, 'bad_argument', ' || '.join(tests))}"
    for term, value in reads(binding):
        if term.form in ("value", "out") and term.name in operation.returned:
            wanted = "explains_itself(&call)" if term.name in DIAGNOSTICS else "!call.result"
            yield f"if ({wanted}) {assignment(operation, term.name, value)}"
    yield from (f"if (!call.result) {line}" for line in conversions(binding, after_call=True))
    yield from hooks(operation, "after")
    if operation.verb == "update":
        yield "if (chosen.values || chosen.timing) values_node_updated(&call, p2);"
    yield "if (chosen.values) values_after(&call);"


def arm_condition(operation: Operation, binding: Binding) -> str:
    tags = [
        f"{value} == {enums.NODE_KIND.numbers(binding.vendor)[term.name]}"
        for term, value in reads(binding)
        if term.form == "tag"
    ]
    if binding.before_release:
        tags.append(f"major_release(call.runtime) < {binding.before_release}")
    return tags[0] if tags and operation is not UNKNOWN else "true"


def statements_ahead(operation: Operation, binding: Binding) -> Iterator[str]:
    """Hooks that record calls of their own before this one. They get the graph that it reads."""
    values = {term.name: value for term, value in reads(binding)}
    for name in operation.observers.split():
        if "ahead" in OBSERVERS[name].hooks:
            graph = values.get("source_graph") or values["graph"]
            condition = f"{OBSERVERS[name].only_if} && {arm_condition(operation, binding)}"
            arguments = f"{binding.vendor.upper()}, real, {graph}, RETURN_SLOT"
            yield f"  if ({condition}) {name}_ahead({arguments});"


def arm_code(operation: Operation, binding: Binding, arguments: str) -> str:
    known = operation is not UNKNOWN
    return ARM.format(
        condition=arm_condition(operation, binding),
        symbol=binding.symbol,
        operation=operation.name,
        per_thread=str(binding.per_thread).lower(),
        before="\n    ".join(statements_before(operation, binding) if known else ()),
        after="\n    ".join(statements_after(operation, binding) if known else ()),
        arguments=arguments,
    )


def function_code(template: str, symbol: str, types: list[str], returns: str, **parts: str) -> str:
    names = [f"p{index}" for index in range(len(types))]
    parameters = [f"{kind} {name}" for kind, name in zip(types, names, strict=True)]
    shared = {"symbol": symbol, "parameters": ", ".join(parameters) or "void"}
    more = "".join(f", {parameter}" for parameter in parameters)
    through = template.format(**shared, **parts, more_parameters=more, arguments=", ".join(names))
    passed = "".join(f", {name}" for name in names)
    return through + ENTRY_POINTS.format(**shared, returns=returns, arguments=passed)


def recording_code(symbol: str, arms: list[Arm]) -> str:
    operation, binding = arms[0]
    if any(term.form == "tag" for term in binding.terms()):
        arms = [*arms, (UNKNOWN, binding)]
    types = [c_type(parameter) for parameter in binding.parameters]
    arguments = ", ".join(f"p{index}" for index in range(len(types)))
    # Even when it is not recorded, a free must wait for a snapshot that is reading the memory.
    barrier = "wait_for_snapshot(), " if "release" in operation.observers else ""
    return function_code(
        RECORDING,
        symbol,
        types,
        "int",
        vendor=binding.vendor.upper(),
        pass_on=f"{barrier}function({arguments})",
        ahead="\n".join(line for arm in arms for line in statements_ahead(*arm)),
        arms="\n".join(arm_code(*arm, arguments) for arm in arms),
    )


def arms_by_symbol() -> dict[str, list[Arm]]:
    arms: dict[str, list[Arm]] = {}
    for operation in OPERATIONS:
        for binding in (each for vendor in VENDORS for each in operation.bindings[vendor]):
            arms.setdefault(binding.symbol, []).append((operation, binding))
    return arms


def operation_row(operation: Operation) -> str:
    positions = ", ".join(f"[F_{name}] = {at + 1}" for at, name in enumerate(operation.fields))
    memory = f"MEMORY_{(operation.allocates or 'none').upper()}"
    return f"  {{{len(operation.fields)}, {memory}, {{{positions}}}, {operation.is_droppable:d}}},"


def constants() -> Iterator[str]:
    for enum in enums.RESULT, enums.MEMORY_TYPE, enums.CAPTURE_STATUS, enums.CAPTURE_MODE:
        for vendor in VENDORS:
            for name, number in enum.numbers(vendor).items():
                yield f"#define {vendor.upper()}_{enum.name.upper()}_{name} {number}"
    (set_kernel_node,) = (each for each in OPERATIONS if each.name == "set_kernel_node")
    for vendor in VENDORS:
        struct = set_kernel_node.bindings[vendor][0].parameters[-1]
        yield f"#define {vendor.upper()}_KERNEL_NODE_SIZE {struct.width}"
        for member in struct.members:
            yield f"#define {vendor.upper()}_KERNEL_NODE_{member.name} {member.offset}"


def listed(prefix: str, names: Iterable[str]) -> str:
    return ", ".join(f"{prefix}{name}" for name in names)


def generate(folder: Path) -> None:
    arms = arms_by_symbol()
    vendors = {symbol: each[0][1].vendor for symbol, each in arms.items()}
    vendors_and_others = vendors | {
        symbol: each.vendor for symbol, each in HOOKED_FUNCTIONS.items()
    }
    # Sorted, so that dlsym can search them.
    symbols = sorted(vendors_and_others)
    schema = {
        "operations": [[operation.name, operation.fields] for operation in OPERATIONS],
        "symbols": [
            [symbol, vendors[symbol]]
            if symbol in arms
            else [HOOKED_FUNCTIONS[symbol].trace_name or symbol, ""]
            for symbol in symbols
        ]
        + [[shown, ""] for shown in UNWRAPPED.values()],
    }
    prototypes = [
        f"void {name}_{when}(struct Call *);"
        for name, observer in OBSERVERS.items()
        for when in observer.hooks.split()
        if when != "ahead"
    ]
    header = HEADER.format(
        operations=listed("OP_", (operation.name for operation in OPERATIONS)),
        fields=listed("F_", FIELDS),
        symbols=listed("S_", symbols),
        unwrapped=listed("S_", UNWRAPPED),
        memory_kinds=listed("MEMORY_", map(str.upper, MEMORY_KINDS)),
        constants="\n".join(constants()),
        prototypes="\n".join(prototypes),
    )
    wrappers = [recording_code(symbol, each) for symbol, each in arms.items()] + [
        function_code(WATCHING, symbol, ["uint64_t"] * each.parameters, "uint64_t", hook=each.hook)
        for symbol, each in HOOKED_FUNCTIONS.items()
    ]
    attributes = sorted(enums.LAUNCH_ATTRIBUTE.cuda.items(), key=lambda item: item[1])
    source = SOURCE.format(
        wrappers="\n".join(wrappers),
        symbols="\n".join(
            f'  {{"{name}", handed_{name}, {(vendors_and_others[name] or "no_vendor").upper()}}},'
            for name in symbols
        ),
        operations="\n".join(map(operation_row, OPERATIONS)),
        attribute_sizes=", ".join(
            f"[{number}] = {enums.LAUNCH_ATTRIBUTE_SIZES.get(name, 4)}"
            for name, number in attributes
        ),
        variables=", ".join(map(json.dumps, RECORDED_VARIABLES)),
        schema=json.dumps(json.dumps(schema, separators=(",", ":"))),
    )
    (folder / "spec.h").write_text(header)
    (folder / "wrappers.c").write_text(source)


if __name__ == "__main__":
    generate(Path(sys.argv[1]))
