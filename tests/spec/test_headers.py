"""The spec, held against the headers of CUDA 12 and 13, of HIP 6 and 7, and of ROCm 10."""

import re
from dataclasses import replace

import pytest

from graphreel.spec import FIELDS, OPERATIONS, VENDORS, enums
from graphreel.spec.gaps import GAPS, UNKNOWN_NODE_KINDS, gap_of
from graphreel.spec.hooks import HOOKED_FUNCTIONS
from graphreel.spec.notation import parse_bindings
from graphreel.spec.releases import newest_rules
from support.declarations import Header

RELEASES = ["cuda12", "cuda13", "hip6", "hip7", "hip10"]
BINDINGS = [each for op in OPERATIONS for vendor in VENDORS for each in op.bindings[vendor]]
# What the name of each kind of handle's type contains, so that swapped parameters show.
HANDLE_TYPES = {
    "context": "ctx|context",
    "graph": r"graph(_t)?\b",
    "node": "graphnode",
    "executable": "graphexec",
    "condition": "conditionalhandle",
    "user_object": "userobject",
    "module": "module|library",
    "physical": "allocationhandle",
}


class Headers(dict):
    """Each is read on first use, so one that cannot be fetched skips only its own tests."""

    def __missing__(self, release):
        return self.setdefault(release, Header(release))


@pytest.fixture(scope="module")
def headers():
    return Headers()


def member_claims(header, struct, term):
    yield f"sizeof({struct})", term.width
    for member in term.members:
        # An older release lacks some members, and reserves their bytes.
        if header.words.issuperset(member.member.split(".")):
            yield f"__builtin_offsetof({struct}, {member.member})", member.offset
            yield f"sizeof((({struct} *)0)->{member.member})", member.width


def claims(header, binding):
    """Each C expression that the binding relies on, with its value."""
    types = header.functions[binding.symbol]
    yield str(len(types)), len(binding.parameters)
    for kind, term in zip(types, binding.parameters, strict=False):
        target = f"__typeof__(*({kind})0)"
        is_pointer = term.form in ("out", "list", "pointer")
        if is_pointer and not kind.endswith("*"):
            yield f"0 /* {kind} is a pointer */", 1
        elif term.members:
            yield from member_claims(header, target if is_pointer else kind, term)
        elif is_pointer:
            yield (
                f"sizeof({target})",
                FIELDS[term.name].width if term.form == "list" else term.width,
            )
        else:
            yield f"sizeof({kind})", term.width
        if term.form in ("value", "out", "list") and (handle := FIELDS[term.name].handle):
            is_named = re.search(HANDLE_TYPES.get(handle, handle), kind.lower())
            yield f"{int(bool(is_named))} /* {kind} is a {handle} */", 1


def mismatches(header, bindings):
    declared = [each for each in bindings if each.symbol in header.functions]
    older = [each for each in declared if header.major < each.before_release]
    replaced = {each.symbol for each in older}
    current = [each for each in declared if not each.before_release and each.symbol not in replaced]
    made = [(each.symbol, *claim) for each in older + current for claim in claims(header, each)]
    values = header.evaluate(expression for _, expression, _ in made)
    return [
        f"{symbol}: {expression} is {values[expression]}, not {value}"
        for symbol, expression, value in made
        if values[expression] != value
    ]


@pytest.mark.parametrize("release", RELEASES)
def test_parameters_and_structs_are_as_declared(headers, release):
    assert mismatches(headers[release], BINDINGS) == []


def test_a_wrong_binding_is_caught(headers):
    lines = ["cuMemFree_v2(address:4)", "cuInit()", "cuGraphLaunch(stream, executable)"]
    wrong = [next(parse_bindings("cuda", line)) for line in lines]
    fill = next(
        parse_bindings("cuda", "cuGraphMemsetNodeSetParams(node, *CUDA_MEMSET_NODE_PARAMS)")
    )
    node, struct = fill.parameters
    moved = replace(struct, members=(replace(struct.members[0], offset=8),))
    for binding in [*wrong, replace(fill, parameters=(node, moved))]:
        assert mismatches(headers["cuda13"], [binding]), binding


def test_some_release_declares_every_symbol_and_member(headers):
    declared = set().union(*(headers[release].functions for release in RELEASES))
    # hip_ext.h, which is C++, declares these. Recording them on AMD's runtime tests them.
    assert all(
        re.search("hip(Ext|Hcc)ModuleLaunchKernel", each.symbol)
        for each in BINDINGS
        if each.symbol not in declared
    )
    words = headers["cuda13"].words | headers["hip10"].words
    members = {part for b in BINDINGS for term in b.terms() for part in term.member.split(".")}
    assert members - words == {""}


@pytest.mark.parametrize("release", RELEASES)
def test_watched_functions_pass_on_every_parameter(headers, release):
    functions = headers[release].functions
    counts = {name: len(functions[name]) for name in HOOKED_FUNCTIONS if name in functions}
    assert counts and counts == {name: HOOKED_FUNCTIONS[name].parameters for name in counts}


def test_every_function_is_recorded_or_a_known_gap(headers):
    declared = set().union(*(headers[release].functions for release in RELEASES))
    unbound = declared - {each.symbol for each in BINDINGS} - set(HOOKED_FUNCTIONS)
    assert sorted(name for name in unbound if not gap_of(name)) == []
    assert {gap_of(name) for name in [*unbound, "cuGraphicsGLRegisterBuffer"]} == set(GAPS)


def test_every_function_of_nvidias_bindings_is_recorded_or_a_known_gap():
    """They also have the functions of the graphics headers."""
    driver = pytest.importorskip("cuda.bindings.driver")
    known = {
        re.sub(r"_v\d$", "", name) for name in (*(b.symbol for b in BINDINGS), *HOOKED_FUNCTIONS)
    }
    names = {re.sub(r"_v\d$", "", name) for name in dir(driver) if re.match("cu[A-Z]", name)}
    assert len(names) > 400
    assert sorted(name for name in names - known if not gap_of(name)) == []


# What precedes a name in CUDA's header and in HIP's. Case and underscores do not count.
PREFIXES = {
    enums.RESULT: ("CUDA_ERROR CUDA", "hipError hip"),
    enums.UPDATE_RESULT: (
        "CU_GRAPH_EXEC_UPDATE_ERROR CU_GRAPH_EXEC_UPDATE",
        "hipGraphExecUpdateError hipGraphExecUpdate",
    ),
    enums.INSTANTIATE_RESULT: ("CUDA_GRAPH_INSTANTIATE", "hipGraphInstantiate"),
    enums.NODE_KIND: ("CU_GRAPH_NODE_TYPE", "hipGraphNodeType"),
    enums.LAUNCH_ATTRIBUTE: ("CU_LAUNCH_ATTRIBUTE", "hipLaunchAttribute"),
    enums.KERNEL_ATTRIBUTE: ("CU_FUNC_ATTRIBUTE", "HIP_FUNC_ATTRIBUTE"),
    enums.MEMORY_TYPE: ("CU_MEMORYTYPE", "hipMemoryType"),
    enums.LOCATION: ("CU_MEM_LOCATION_TYPE", "hipMemLocationType"),
    enums.CAPTURE_MODE: ("CU_STREAM_CAPTURE_MODE", "hipStreamCaptureMode"),
    enums.CAPTURE_STATUS: ("CU_STREAM_CAPTURE_STATUS", "hipStreamCaptureStatus"),
    enums.CONDITION: ("CU_GRAPH_COND_TYPE", ""),
    enums.EDGE_TYPE: ("CU_GRAPH_DEPENDENCY_TYPE", "hipGraphDependencyType"),
    enums.MEMORY_OP: ("CU_STREAM_MEM_OP", "hipStreamMemOp"),
    enums.INSTANTIATE_FLAGS: ("CUDA_GRAPH_INSTANTIATE_FLAG", "hipGraphInstantiateFlag"),
    enums.STREAM_FLAGS: ("CU_STREAM", "hipStream"),
    enums.EVENT_FLAGS: ("CU_EVENT", "hipEvent"),
    enums.PINNED_FLAGS: ("CU_MEMHOSTALLOC", "hipHostMalloc"),
}
OTHER_SPELLINGS = {
    "child": "graph",
    "record_event": "event_record",
    "signal_semaphore": "ext_semas_signal ext_semaphore_signal",
    "wait_semaphore": "ext_semas_wait ext_semaphore_wait",
    "alloc": "mem_alloc",
    "free": "mem_free",
    "memory_ops": "batch_mem_op",
    "MAPPED": "devicemap",
    "INVALID_PTX": "invalid_kernel_file",
    "ECC_UNCORRECTABLE": "ecc_not_correctable",
    "PRIMARY_CONTEXT_ACTIVE": "set_on_active_process",
    "LAUNCH_FAILED": "launch_failure",
    "MULTIPLE_CTXS_NOT_SUPPORTED": "multiple_devices_not_supported",
    "NONE": "invalid unregistered",
    "CLUSTER_SIZE_MUST_BE_SET": "cluster_dim_must_be_set",
}


def plain(name):
    return name.replace("_", "").lower()


def constants_in(header):
    """The header's name for each of the spec's constants that it has."""
    # HIP_ERROR_NOT_INITIALIZED belongs to another enum than hipErrorNotInitialized.
    words = {plain(word): word for word in header.words if not re.search("^HIP_ERROR|_t$", word)}
    for enum, prefixes in PREFIXES.items():
        for name in enum.numbers(header.vendor):
            spellings = [name, *OTHER_SPELLINGS.get(name, "").split()]
            starts = prefixes[VENDORS.index(header.vendor)].split()
            tried = (plain(start + spelling) for start in starts for spelling in spellings)
            if word := next(filter(None, map(words.get, tried)), None):
                yield (enum, name), word


@pytest.mark.parametrize("release", RELEASES)
def test_constants_have_the_vendors_numbers(headers, release):
    header = headers[release]
    found = dict(constants_in(header))
    values = header.evaluate(found.values())
    expected = {word: enum.numbers(header.vendor)[name] for (enum, name), word in found.items()}
    assert values == expected


@pytest.mark.parametrize("release", ["cuda13", "hip10"])
def test_the_newest_release_has_every_constant_and_no_other_result(headers, release):
    header = headers[release]
    every = [each for each in vars(enums).values() if isinstance(each, type(enums.RESULT))]
    wanted = {(enum, name) for enum in every for name in enum.numbers(header.vendor)}
    # AMD's bindings leave out some macros.
    also = constants_in(headers["hip7"]) if release == "hip10" else ()
    missing = {
        (enum.name, name) for enum, name in wanted - {*dict(constants_in(header)), *dict(also)}
    }
    assert missing <= {("memory_type", "NONE")}
    results = [
        word
        for word in header.words
        if re.fullmatch(r"CUDA_ERROR_\w+|hipError(?!Tbd)[A-Z]\w+", word)
    ]
    assert set(header.evaluate(results).values()) <= {*enums.RESULT.numbers(header.vendor).values()}


@pytest.mark.parametrize("release", ["cuda13", "hip10"])
def test_the_spec_has_every_launch_attribute_and_kind_of_node(headers, release):
    header = headers[release]
    for enum in enums.LAUNCH_ATTRIBUTE, enums.NODE_KIND:
        prefix = PREFIXES[enum][VENDORS.index(header.vendor)]
        pattern = (
            rf"{prefix}_?(?!ID$|Value|Max$|MAX$|Count$|Memcpy(From|To)Symbol|RESERVED)[A-Z]\w*"
        )
        words = [word for word in header.words if re.fullmatch(pattern, word)]
        words = [word for word in words if not word.endswith(UNKNOWN_NODE_KINDS)]
        known = enum.numbers(header.vendor).values()
        assert (
            words and [w for w, value in header.evaluate(words).items() if value not in known] == []
        )


def test_only_newer_releases_have_the_constants_that_the_rules_lack(headers):
    older, newest = (
        {name for _, name in dict(constants_in(headers[each]))} for each in ("hip7", "hip10")
    )
    assert newest_rules("hip").lacking_constants <= newest - older
