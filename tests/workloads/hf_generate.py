"""transformers' `generate` with a static cache, which it compiles and runs as graphs.

usage: [EAGER=1] hf_generate.py faulty | healthy

With `faulty`, a custom op in one layer reads a Python number that changes after the sixth token.
torch.compile cannot see into the op, so the graph keeps the old number.
"""

import os
import sys

import torch
from transformers import LlamaConfig, LlamaForCausalLM, LogitsProcessor

PROMPT, NEW_TOKENS = 8, 12
strength = 1.0


@torch.library.custom_op("demo::steer", mutates_args=())
def steer(hidden: torch.Tensor) -> torch.Tensor:
    return hidden * strength  # CAUSE


steer.register_fake(torch.empty_like)


class Steered(torch.nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, hidden):
        return steer(self.inner(hidden))


class ChangeStrength(LogitsProcessor):
    def __call__(self, tokens, scores):
        global strength
        if sys.argv[1:] == ["faulty"] and tokens.shape[1] == PROMPT + 5:
            strength = 4.0
        return scores


torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=1024,
    hidden_size=256,
    intermediate_size=512,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
    initializer_range=0.05,
)
model = LlamaForCausalLM(config).to("cuda", torch.bfloat16).eval()
model.model.layers[1].mlp = Steered(model.model.layers[1].mlp)
prompt = torch.randint(3, config.vocab_size, (2, PROMPT)).cuda()
tokens = model.generate(
    prompt,
    attention_mask=torch.ones_like(prompt),
    min_new_tokens=NEW_TOKENS,
    max_new_tokens=NEW_TOKENS,
    do_sample=False,
    pad_token_id=0,
    cache_implementation="static",
    disable_compile=os.environ.get("EAGER") == "1",
    logits_processor=[ChangeStrength()],
)
print(f"checksum={tokens.sum().item()}")
