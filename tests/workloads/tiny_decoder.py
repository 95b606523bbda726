"""A small decoder that gives other tokens as a graph than in eager mode, with no error.

usage: [EAGER=1] tiny_decoder.py
"""

import os

import torch
from torch import nn

WIDTH, VOCAB, BATCH = 128, 512, 4


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.RMSNorm(WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
        self.strength = 8.0

    def forward(self, x):
        return x + self.down(self.up(self.norm(x)).relu()) * self.strength


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(VOCAB, WIDTH), nn.Linear(WIDTH, VOCAB)
        self.layers = nn.Sequential(*(Layer() for _ in range(4)))

    def forward(self, tokens):
        return self.head(self.layers(self.embedding(tokens))).argmax(-1)


torch.manual_seed(0)
torch.set_grad_enabled(False)
model, tokens = Decoder().to("cuda", torch.bfloat16), torch.arange(BATCH, device="cuda")


def decode():
    tokens.copy_(model(tokens))


model(tokens)  # warm-up
if os.environ.get("EAGER") != "1":
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        decode()
    decode = graph.replay

for step in range(1, 9):
    if step == 5:
        model.layers[2].strength = 0.5
    decode()
    print(tokens.tolist())
