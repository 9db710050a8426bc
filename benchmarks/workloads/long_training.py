"""Many training steps of a small random Llama. It writes the median CPU time of its later steps into a file.

usage: long_training.py STEPS FILE
"""

import statistics
import sys
import time
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, LlamaConfig

config = LlamaConfig(
    vocab_size=2000,
    hidden_size=256,
    intermediate_size=1024,
    num_hidden_layers=4,
    num_attention_heads=4,
    num_key_value_heads=1,
)
model, tokens = AutoModelForCausalLM.from_config(config), torch.randint(2000, (1, 256))
optimizer = torch.optim.AdamW(model.parameters(), fused=True)
seconds = []
for _ in range(int(sys.argv[1])):
    began = time.process_time()
    model(tokens, labels=tokens, use_cache=False).loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    seconds.append(time.process_time() - began)
Path(sys.argv[2]).write_text(str(statistics.median(seconds[3:])))
