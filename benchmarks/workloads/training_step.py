"""One training step of one architecture: forward, backward and the optimizer.

usage: training_step.py ARCHITECTURE float32|bfloat16|pure-bfloat16 [DEVICE]

It calls `golden.resume()` once the model and the batch are ready, so `golden record --paused` leaves loading out.
"""

import sys
from collections.abc import Mapping
from functools import partial

import torch
import transformers
from samples import REVIEWS, SAMPLE_RATE, SENTENCES, images, paragraphs, speech
from torch import Tensor, nn
from transformers import AutoModelForImageClassification, AutoTokenizer

import golden

Task = tuple[nn.Module, Mapping[str, Tensor]]  # a model whose result has a loss, and its arguments
CLASSES = 10


def tokens(name: str, texts: list[str]) -> dict[str, Tensor]:
    tokenizer = AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return dict(tokenizer(texts, padding=True, return_tensors="pt"))


def labels_of(batch: Mapping[str, Tensor]) -> Tensor:
    """Padding is left out of the loss."""
    return batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)


def bert() -> Task:
    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    model.get_input_embeddings().requires_grad_(False)
    labels = torch.tensor([label for _, label in REVIEWS[:8]])
    return model, tokens(name, [" ".join(SENTENCES[first::4]) for first in range(8)]) | {"labels": labels}


def language_model(name: str) -> Task:
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    model.get_input_embeddings().requires_grad_(False)
    batch = tokens(name, paragraphs(2, 2))
    return model, batch | {"labels": labels_of(batch)}


def smollm2_lora() -> Task:
    import peft  # It takes seconds to import, and no other architecture needs it.

    model, batch = language_model("HuggingFaceTB/SmolLM2-135M")
    # Adapters start at zero by default, and half of their gradients with them.
    adapters = peft.LoraConfig(r=8, target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    return peft.get_peft_model(model, adapters), batch


def t5() -> Task:
    name = "google-t5/t5-small"
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
    model.get_input_embeddings().requires_grad_(False)
    batch = tokens(name, [f"summarize: {text}" for text in paragraphs(2, 5)])
    return model, batch | {"labels": labels_of(tokens(name, [SENTENCES[0], SENTENCES[5]]))}


class Transcriber(nn.Module):
    """Whisper behind its log-mel front end."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.whisper = transformers.WhisperForConditionalGeneration.from_pretrained(name)
        filters = transformers.WhisperFeatureExtractor.from_pretrained(name).mel_filters
        self.register_buffer("filters", torch.tensor(filters.T, dtype=torch.float32))

    def forward(self, sound: Tensor, labels: Tensor) -> object:
        window = torch.hann_window(400, device=sound.device)
        power = torch.stft(sound, 400, 160, window=window, return_complex=True)[..., :-1].abs() ** 2
        levels = (self.filters @ power).clamp(min=1e-10).log10()
        return self.whisper((levels.maximum(levels.max() - 8) + 4) / 4, labels=labels)


def whisper() -> Task:
    name = "openai/whisper-tiny"
    model = Transcriber(name)
    model.whisper.get_input_embeddings().requires_grad_(False)
    sound = nn.functional.pad(speech(1, 20), (0, 10 * SAMPLE_RATE))
    return model, {"sound": sound, "labels": labels_of(tokens(name, paragraphs(1, 1)))}


def spelled_speech() -> dict[str, Tensor]:
    sound = speech(1, 2)
    letters = tokens("facebook/wav2vec2-base-960h", ["THE SOUP WAS COLD"])
    return {"input_values": (sound - sound.mean()) / sound.std(), "labels": labels_of(letters)}


def wav2vec2() -> Task:
    # The checkpoint lacks the vector that stands in for masked frames.
    model = transformers.Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h", mask_time_prob=0.0)
    model.freeze_feature_encoder()
    return model, spelled_speech()


def conformer() -> Task:
    config = transformers.Wav2Vec2ConformerConfig(
        vocab_size=32, hidden_size=256, num_hidden_layers=4, num_attention_heads=4, intermediate_size=1024
    )
    config.conv_dim = [256] * len(config.conv_dim)
    return transformers.Wav2Vec2ConformerForCTC(config), spelled_speech()


def labelled_images(count: int) -> dict[str, Tensor]:
    return {"pixel_values": images(count), "labels": torch.randint(CLASSES, (count,))}


def pretrained_classifier(name: str, count: int) -> Task:
    model = AutoModelForImageClassification.from_pretrained(name, num_labels=CLASSES, ignore_mismatched_sizes=True)
    return model, labelled_images(count)


def convnext() -> Task:
    # Layers are scaled by 1e-6 at first, which would leave their gradients far below those of a trained network.
    config = transformers.ConvNextConfig(num_labels=CLASSES, depths=[2, 2, 2, 2], layer_scale_init_value=0.5)
    return AutoModelForImageClassification.from_config(config), labelled_images(1)


def mobilenet_v2() -> Task:
    config = transformers.MobileNetV2Config(num_labels=CLASSES)
    return AutoModelForImageClassification.from_config(config), labelled_images(2)


ARCHITECTURES = {
    "bert": bert,
    "gpt2": partial(language_model, "distilbert/distilgpt2"),
    "smollm2-lora": smollm2_lora,
    "t5": t5,
    "whisper": whisper,
    "wav2vec2": wav2vec2,
    "conformer": conformer,
    "resnet": partial(pretrained_classifier, "microsoft/resnet-50", 1),
    "dinov2": partial(pretrained_classifier, "facebook/dinov2-small", 2),
    "swin": partial(pretrained_classifier, "microsoft/swin-tiny-patch4-window7-224", 1),
    "convnext": convnext,
    "mobilenet-v2": mobilenet_v2,
}


def main(architecture: str, precision: str, device: str = "cpu") -> None:
    transformers.set_seed(0)
    model, batch = ARCHITECTURES[architecture]()
    model.to(device).train()
    batch = {name: tensor.to(device) for name, tensor in batch.items()}
    if precision == "pure-bfloat16":
        model.bfloat16()
        batch = {name: tensor.bfloat16() if tensor.is_floating_point() else tensor for name, tensor in batch.items()}
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(weights, lr=1e-4, foreach=False)

    golden.resume()
    with torch.autocast(torch.device(device).type, torch.bfloat16, enabled=precision == "bfloat16"):
        loss = model(**batch).loss
    loss.backward()
    # One call on a list would hold every gradient of the model, whatever the limit for each signature.
    norm = nn.utils.clip_grad_norm_(weights, 1.0, error_if_nonfinite=True, foreach=False)
    optimizer.step()
    golden.pause()
    print(f"loss {loss.item():.4f}, gradient norm {norm.item():.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
