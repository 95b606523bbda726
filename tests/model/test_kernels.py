import struct

import pytest

from graphreel.format.records import Kernel
from graphreel.model.kernels import argument_label, short_name, split_arguments


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("add(float*, float)", "add"),
        ("triton_poi_fused_0", "triton_poi_fused_0"),
        ("void at::native::(anonymous namespace)::softmax<float, 4>(float*, int)", "softmax"),
        (
            "std::enable_if<!(false), void>::type internal::gemvx::kernel<int>(P<int>)",
            "gemvx::kernel",
        ),
        ("void at::each<4, f(T&)::{lambda(float)#1}>(int, f(T&)::{lambda(float)#1})", "each"),
        ("void cutlass::Kernel2<cutlass_80_gemm>(cutlass_80_gemm::Params)", "cutlass_80_gemm"),
        ("x" * 500, "x" * 59 + "…"),
        ("((((", "(((("),
        ("", "unnamed kernel"),
    ],
)
def test_short_names(name, short):
    assert short_name(Kernel(name, name)) == short


def test_arguments_by_layout():
    kernel = Kernel(
        "k", "k(Pair<int, int>, float, int, float*)", ((0, 16), (16, 4), (20, 4), (24, 8))
    )
    content = struct.pack("<QQfiQ", 3, 0x7F0000001000, 1.5, -2, 0)
    texts = [each.text for each in split_arguments(kernel, content)]
    assert texts == ["{3, 0x7f0000001000}", "1.5", "-2", "0x0"]
    labels = [argument_label(kernel, offset) for offset in (8, 24, 40)]
    assert labels == ["argument 1 at byte 8", "argument 4", "byte 40 of the arguments"]
    assert [each.content for each in split_arguments(Kernel("k"), content)] == [content]
