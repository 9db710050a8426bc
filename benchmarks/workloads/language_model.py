"""One training step of a pretrained BERT with its masked-word head."""

import torch
from transformers import AutoModelForMaskedLM


def prepare():
    model = AutoModelForMaskedLM.from_pretrained("distilbert/distilbert-base-uncased").eval()
    tokens = torch.tensor([[(1000 + 37 * row + 211 * column) % 30000 for column in range(48)] for row in range(3)])
    return lambda: model(tokens, labels=tokens).loss.backward()


if __name__ == "__main__":
    prepare()()
