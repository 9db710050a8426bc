"""Generates 24 tokens from SmolLM2 in bfloat16. usage: generation.py greedy|sampled [fault]

With `fault`, one projection is 30% too large. It calls `golden.resume()` once the model is loaded.
"""

import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import golden

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"

model = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.bfloat16)
prompt = AutoTokenizer.from_pretrained(NAME)("Once upon a time, in a village by the sea,", return_tensors="pt")
if "fault" in sys.argv:
    projection = model.model.layers[12].mlp.up_proj
    projection.forward = lambda x: type(projection).forward(projection, x) * 1.3
torch.manual_seed(1)
golden.resume()
print(model.generate(prompt.input_ids, max_new_tokens=24, do_sample=sys.argv[1] == "sampled").tolist())
