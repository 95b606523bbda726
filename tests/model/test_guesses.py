"""Rules on kernels' names match whole words."""

import numpy as np
import pytest

from graphreel.format.records import Kernel
from graphreel.model import guesses
from graphreel.model.ancestors import ancestor_bitsets, set_bits
from graphreel.model.dtypes import DTYPES

RULES = {
    guesses.is_random_kernel: (
        ["fused_dropout_kernel_vec", "TopKSamplingFromProbKernel", "f(curandState*)", "sample"],
        ["scale_operand", "upsample_step", "UpSampleNearest", "grid_sampler_2d", "strand"],
    ),
    guesses.is_mask_kernel: (
        ["masked_fill_kernel", "triu_tril_kernel", "triton_poi_fused_where_0", "applyMask"],
        ["upsample_trilinear3d", "elsewhere", "triumph"],
    ),
    guesses.is_library_kernel: (
        [
            "void at::native::reduce_kernel<512>(int)",
            "_ZN2at6native13reduce_kernelILi512EEEvi",
            "void cutlass::Kernel2<cutlass_80_simt_sgemm>(Params)",
            "void cub::CUB_200700::DeviceScanKernel<int>(int*)",
            "void gemmSN_NN_kernel<float, cublasGemvTensorStridedBatched<float>>(int)",
            "ampere_sgemm_128x64_nn",
            "Cijk_Alik_Bljk_HHS_BH_MT128x128x32",
        ],
        [
            "my_gemm",
            "gemv(float*)",
            "thrust_update",
            "void attend<cutlass::half_t>(int)",
            "_Z4cubePf",
        ],
    ),
    guesses.is_collective: (
        ["ncclDevKernel_AllReduce", "nvshmemi_barrier", "void vllm::cross_device_reduce_1stage<>"],
        ["funcclass", "occlusion", "reduce_kernel"],
    ),
}


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.__name__)
def test_a_rule_matches_whole_words(rule):
    matching, others = RULES[rule]
    assert [name for name in matching + others if rule(Kernel(name, name))] == matching


def test_addresses_are_told_from_pairs_of_small_numbers():
    words = np.array([0x7F3A_1C00_0000, 0x55D0_1234_5678, 3 << 32 | 7, 4096, 2**63], "u8")
    for each in words, words.view("i8"):
        assert guesses.look_like_addresses(each).tolist() == [True, True, False, False, False]


@pytest.mark.parametrize(
    ("name", "content", "numbers"),
    [
        ("bf16", [0x80, 0xC7, 0x80, 0x3F], [-65536, 1]),
        ("f8e4m3", [0x7E, 0x01, 0xB8, 0x7F], [448, 2**-9, -1, np.nan]),
        ("f8e5m2", [0x7B, 0x01, 0xFC], [57344, 2**-16, -np.inf]),
        ("i8", [0xFF], [-1]),
    ],
)
def test_bytes_read_as_the_formats_define(name, content, numbers):
    np.testing.assert_array_equal(DTYPES[name].array(np.array(content, "u1")), numbers)


def test_ancestors_follow_paths_in_the_given_order():
    ancestors = ancestor_bitsets([[2], [], [1], [1]], order=[1, 3, 2, 0])
    assert list(map(set_bits, ancestors)) == [[1, 2], [], [1], [1]]
