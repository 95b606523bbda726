"""usage: llama_7b_slow.py [STEPS]

llama_7b.py with one slower layer: the MLP of layer 17 runs in float32.
"""

import runpy
from pathlib import Path

from transformers import AutoModelForCausalLM

from_config = AutoModelForCausalLM.from_config


def with_slow_layer(*args, **kwargs):
    model = from_config(*args, **kwargs)
    mlp = model.model.layers[17].mlp.float()
    mlp.register_forward_pre_hook(lambda module, inputs: inputs[0].float())
    mlp.register_forward_hook(lambda module, inputs, output: output.bfloat16())
    return model


AutoModelForCausalLM.from_config = with_slow_layer
runpy.run_path(str(Path(__file__).with_name("llama_7b.py")))
