"""The second training step of a random Llama with a billion weights, in bfloat16 with fused AdamW.

usage: large_llama.py TOKENS

It calls `golden.resume()` after the first step, so `golden record --paused` leaves that out.
"""

import sys

import torch
from transformers import AutoModelForCausalLM, LlamaConfig

import golden

CONFIG = LlamaConfig(
    vocab_size=32000,
    hidden_size=2048,
    intermediate_size=8192,
    num_hidden_layers=16,
    num_attention_heads=32,
    num_key_value_heads=8,
)


def main(length: int) -> None:
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(CONFIG, dtype=torch.bfloat16)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)

    def step(tokens: torch.Tensor) -> None:
        model(tokens, labels=tokens, use_cache=False).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    step(torch.randint(CONFIG.vocab_size, (1, 16)))
    tokens = torch.randint(CONFIG.vocab_size, (1, length))
    golden.resume()
    step(tokens)


if __name__ == "__main__":
    main(int(sys.argv[1]))
