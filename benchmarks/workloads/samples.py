"""Inputs with the structure of real ones: prose, scenes of shapes, and voiced sound. They draw from torch's seed."""

import math

import torch
from torch import Tensor

SAMPLE_RATE = 16_000

# Each has a label, which is 1 where the writer is pleased.
REVIEWS = [
    ("The ferry left on time, the coffee was hot, and we saw seals on the rocks just outside the harbour.", 1),
    ("After three weeks the hinge cracked, and nobody at the shop would answer the telephone.", 0),
    ("I expected a dull lecture on soil, but she made earthworms sound like the heroes of an epic.", 1),
    ("Our room faced the bins, the radiator knocked all night, and breakfast cost 19 euros.", 0),
    ("This bread keeps for five days and still toasts beautifully.", 1),
    ("The second act drags so badly that the man beside me finished his crossword, and then began on mine.", 0),
    ("They found the leak in ten minutes, mended it in twenty, and swept the floor before they left.", 1),
    ("Why does a kettle need an app? Mine has asked for two updates and has yet to boil any water.", 0),
    ("The path is steep near the top, but on a clear morning you can count seven lakes from the cairn.", 1),
    ("Half of the screws were missing, and the drawings seem to show a different wardrobe.", 0),
    ("My daughter, who is six, has asked for this story every night since March, and I am not tired of it yet.", 1),
    ("The soup was cold.", 0),
    ("A patient teacher, a small class and plenty of clay: I came home with four bowls and a new habit.", 1),
    ("The map sent us down a farm track, through a ford, and finally to a gate that had been locked since 1998.", 0),
    ("These boots were comfortable from the first mile and stayed dry through a whole wet autumn.", 1),
    ("We waited an hour for a table that we had booked, and were then asked to give it back by nine.", 0),
]
SENTENCES = [sentence for sentence, _ in REVIEWS]


def paragraphs(count: int, sentences: int) -> list[str]:
    return [" ".join(SENTENCES[index * sentences : (index + 1) * sentences]) for index in range(count)]


def scene(size: int) -> Tensor:
    """Striped discs and plain boxes before a graded sky, with a sensor's noise, in 8-bit steps from 0 to 1."""
    y, x = torch.meshgrid(torch.linspace(0, 1, size), torch.linspace(0, 1, size), indexing="ij")
    image = torch.lerp(torch.rand(3, 1, 1), torch.rand(3, 1, 1), y)
    for left, top, extent, angle in torch.rand(6, 4).tolist():
        stripes = 0.8 + 0.2 * torch.sin(90 * (x * math.cos(math.pi * angle) + y * math.sin(math.pi * angle)))
        disc = torch.hypot(x - left, y - top) < 0.05 + extent / 5
        box = ((x - top).abs() < extent / 6) & ((y - angle).abs() < left / 6)
        image = torch.where(disc, torch.rand(3, 1, 1) * stripes, image)
        image = torch.where(box, torch.rand(3, 1, 1), image)
    return (255 * (image + 0.01 * torch.randn_like(image))).round().clamp(0, 255) / 255


def images(count: int, size: int = 224) -> Tensor:
    """Normalised as for ImageNet."""
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)
    return (torch.stack([scene(size) for _ in range(count)]) - mean) / deviation


def syllable() -> Tensor:
    """A quarter of a second: a hiss, then the harmonics of a gliding pitch under three formants."""
    progress = torch.linspace(0, 1, SAMPLE_RATE // 4)
    pitch = 100 + 60 * torch.rand(1) + 30 * torch.randn(1) * progress
    harmonics = torch.arange(1, 31).view(-1, 1)
    formants = torch.tensor([300, 900, 2400]) + torch.tensor([500, 1300, 600]) * torch.rand(3)
    gains = (1 / (1 + (((harmonics * pitch).unsqueeze(-1) - formants) / 90) ** 2)).sum(-1) / harmonics
    vowel = (gains * torch.sin(2 * math.pi * harmonics * pitch.cumsum(0) / SAMPLE_RATE)).sum(0)
    hiss = 0.03 * torch.randn_like(progress) * torch.exp(-20 * progress)
    return hiss + 0.5 * vowel * torch.sin(math.pi * progress) ** 2


def speech(count: int, seconds: int) -> Tensor:
    """Syllables and pauses over a room's noise."""
    clips = torch.stack([syllable() for _ in range(count * seconds * 4)])
    clips[torch.rand(len(clips)) < 0.2] = 0
    return (clips + 0.001 * torch.randn_like(clips)).view(count, -1)
