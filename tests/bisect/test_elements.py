"""Types, tolerances and orders, which need no device."""

import itertools

import numpy as np
import pytest

from graphreel.analysis.values.elements import FLOATS, Tolerance, choose_dtype
from graphreel.format.records import Kernel
from graphreel.model.dtypes import declared_dtype
from graphreel.replay.stepping.node_orders import NodeOrders


def encoded(numbers, name):
    if name == "bf16":
        return (np.asarray(numbers, "f4").view("u4") >> 16).astype("u2").view("u1")
    with np.errstate(over="ignore"):
        return np.asarray(numbers, f"f{FLOATS[name].size}").view("u1")


def guess(content, kernel="", **more):
    typed = choose_dtype(content.view("u1"), np.ones(content.nbytes, bool), Kernel(kernel), **more)
    return typed.dtype.name, typed.is_guess


@pytest.mark.parametrize("name", FLOATS)
@pytest.mark.parametrize("scale", [0.02, 1, 30, 2000, 1e5])
def test_everyday_numbers_are_guessed_right(name, scale):
    numbers = np.random.default_rng(1).normal(size=500) * scale
    for each in numbers, np.maximum(numbers, 0):
        assert guess(encoded(each, name)) == (name, True)


@pytest.mark.parametrize("dtype", ["i4", "i8"])
def test_indices_are_no_floats_though_some_look_like_infinities(dtype):
    indices = np.append(np.random.default_rng(2).integers(0, 50257, 300), [0x7C00, -1])
    assert guess(indices.astype(dtype))[0] == f"i{8 * int(dtype[1])}"


@pytest.mark.parametrize("dtype", ["i4", "i8"])
@pytest.mark.parametrize("count", [33, 64, 1000])
def test_offsets_are_no_floats(dtype, count):
    for stride in 1 << np.arange(14):
        assert guess((np.arange(count) * stride).astype(dtype))[0] == f"i{8 * int(dtype[1])}"


@pytest.mark.parametrize("name", FLOATS)
@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan, -np.nan])
def test_a_buffer_full_of_one_non_finite_value_holds_floats(name, value):
    assert guess(encoded([value] * 64, name))[0] in FLOATS


@pytest.mark.parametrize("name", ["f16", "bf16", "f32"])
@pytest.mark.parametrize("values", [[np.inf], [-np.inf], [1, 2, 4, np.inf]])
def test_a_column_of_round_floats_among_zeros_holds_no_offsets(name, values):
    rows = np.zeros((64, 8))
    rows[:, 0] = np.resize(values, 64)
    content = encoded(rows.ravel(), name)
    written = np.repeat(rows.ravel() != 0, FLOATS[name].size)
    assert choose_dtype(content, written).dtype.is_float


@pytest.mark.parametrize("true", [1, 255])
def test_flags_are_bytes(true):
    assert guess(np.random.default_rng(7).choice([0, true], 500).astype("u1"))[0] == "u8"


def test_partial_sums_of_a_half_precision_kernel_are_not_halves_full_of_nans():
    sums = encoded(np.random.default_rng(5).normal(size=9000) * 0.1, "f32")
    assert guess(sums, kernel="nvjet_sm90_hsh_64x8_splitK")[0] == "f32"


@pytest.mark.parametrize("count", [64, 512, 4096])
@pytest.mark.parametrize("half", ["bfloat16_t", "half_t"])
def test_the_statistics_of_an_attention_kernel_are_f32(half, count):
    for seed in range(10):
        sums = np.log(1 + np.arange(count) % 256) + np.random.default_rng(seed).normal(size=count)
        assert guess(encoded(sums, "f32"), kernel=f"flash_fwd_kernel<{half}>")[0] == "f32"


def test_halves_of_every_size_up_to_an_overflow_are_halves():
    numbers = np.exp(np.arange(256) * 0.37 - 49) * (np.arange(256) % 32 < 8)
    assert guess(encoded(numbers, "f16"), kernel="narrow(float const*, void*)")[0] == "f16"


def test_a_lone_sum_whose_low_half_reads_as_an_infinity_is_still_a_sum():
    sums = (np.random.default_rng(6).normal(size=(9000, 4)) * 2).astype("f2").astype("f4").sum(1)
    suspects = sums[sums.view("u4") & 0x7C00 == 0x7C00]
    guesses = [guess(np.array([each]), kernel="reduce_kernel<float>")[0] for each in suspects]
    assert len(guesses) > 100 and set(guesses) == {"f32"}
    assert guess(encoded([np.inf], "f16"), kernel="reduce_kernel<c10::Half, float>")[0] == "f16"


def test_random_bits_are_bytes():
    assert guess(np.random.default_rng(3).integers(0, 256, 4000).astype("u1"))[0] == "u8"


def test_a_kernels_name_settles_a_close_call():
    threes = encoded([3] * 64, "f16")
    assert guess(threes, kernel="void fill<c10::Half>(int)") == ("f16", True)
    assert guess(threes, kernel="void fill<c10::BFloat16>(int)") == ("bf16", True)


def test_a_declared_type_beats_a_given_one_which_yields_only_to_a_far_better_fit():
    halves = encoded(np.random.default_rng(4).normal(size=500), "f16")
    assert guess(halves, known="bf16", given="f32") == ("bf16", False)
    assert guess(halves, given="bf16") == ("bf16", False)
    assert guess(np.arange(-250, 250), given="f16") == ("i64", True)


@pytest.mark.parametrize(
    ("parameter", "name"),
    [
        ("c10::Half const*", "f16"),
        ("__nv_bfloat16*", "bf16"),
        ("float volatile* restrict", "f32"),
        ("float**", ""),
        ("float", ""),
        ("void*", ""),
    ],
)
def test_declared_types(parameter, name):
    assert declared_dtype(parameter) == name


@pytest.mark.parametrize("name", FLOATS)
def test_a_tolerance_is_numpys_and_exact_means_bits(name):
    dtype = FLOATS[name]
    one = dtype.bits(encoded([1, 100, 0.0, np.nan, np.inf, np.inf, 0.001], name))
    other = dtype.bits(encoded([1.25, 101, -0.0, np.nan, np.inf, 5, 0.002], name))
    assert Tolerance().differs(dtype, one, other).tolist() == [1, 1, 1, 0, 0, 1, 1]
    assert Tolerance(rtol=0.02).differs(dtype, one, other).tolist() == [1, 0, 0, 0, 0, 1, 1]
    assert Tolerance(atol=0.5).differs(dtype, one, other).tolist() == [0, 1, 0, 0, 0, 1, 0]


@pytest.mark.parametrize("seed", range(30))
def test_the_orders_obey_the_edges_and_swap_every_unordered_pair(seed):
    rng, count = np.random.default_rng(seed), 14
    after = [np.flatnonzero(rng.random(step) < 0.2).tolist() for step in range(count)]
    paths = np.zeros((count, count), bool)
    for step, sources in enumerate(after):
        paths[step] = paths[sources].any(axis=0)
        paths[step, sources] = True
    swapped = set()
    for order in NodeOrders(after, [True] * count):
        assert sorted(order) == list(range(count))
        swapped |= {(a, b) for b, a in itertools.combinations(order, 2) if a < b}
    assert swapped == {
        (a, b) for a, b in itertools.combinations(range(count), 2) if not paths[b, a]
    }


def test_a_wide_fan_needs_one_more_order_and_a_chain_none():
    assert len(list(NodeOrders([[], *[[0]] * 2000], [True] * 2001))) == 1
    assert list(NodeOrders([[], *([n] for n in range(2000))], [True] * 2001)) == []
