"""SmolLM2 with its pretrained weights: one step of fine-tuning every weight, or 24 sampled tokens.

usage: small_llm.py train|generate float32|bfloat16

It calls `golden.resume()` once the model is loaded, so `golden record --paused` leaves loading out.
"""

import sys

import torch
import transformers
from samples import SENTENCES, paragraphs

import golden

NAME = "HuggingFaceTB/SmolLM2-135M"


def main(task: str, dtype: str) -> None:
    transformers.set_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    tokenizer.pad_token = tokenizer.eos_token
    model = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=getattr(torch, dtype))

    golden.resume()
    if task == "generate":
        prompt = tokenizer(SENTENCES[0], return_tensors="pt")
        print(*model.generate(**prompt, min_new_tokens=24, max_new_tokens=24, do_sample=True, top_p=0.9)[0].tolist())
        return
    batch = tokenizer(paragraphs(2, 2), padding=True, return_tensors="pt")
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=1e-4)
    model(**batch, labels=batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)).loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    print(*batch["input_ids"][0].tolist())


if __name__ == "__main__":
    main(*sys.argv[1:])
