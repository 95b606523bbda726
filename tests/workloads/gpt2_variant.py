"""gpt2_decode.py with one thing changed. Prints the address of the weight that can change.

usage: gpt2_variant.py same | weight | overflow | long

`long` makes ten forward passes in each step, and so has ten times the nodes.
"""

import runpy
import sys
from pathlib import Path

import torch
from transformers import GPT2LMHeadModel

variant = sys.argv[1]
forward = GPT2LMHeadModel.forward


def eval_changed(model):
    weight = model.transformer.h[6].mlp.c_fc.weight.data
    print(f"weight={weight.data_ptr()}")
    if variant == "weight":
        weight[100, 200] += 0.125
    if variant == "overflow":
        weight[:, 200:208] = weight[:, 200:208].sign() * 60000
    return torch.nn.Module.eval(model)


def forward_ten_times(*arguments, **options):
    return [forward(*arguments, **options) for _ in range(10)][-1]


GPT2LMHeadModel.eval = eval_changed
if variant == "long":
    GPT2LMHeadModel.forward = forward_ten_times
sys.argv = [str(Path(__file__).with_name("gpt2_decode.py")), "2"]
runpy.run_path(sys.argv[0], run_name="__main__")
