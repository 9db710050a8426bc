"""A pretrained model under torch.compile. It calls `golden.resume()` once the model and the batch are ready."""

import argparse
import functools

import torch
import transformers
from samples import images, paragraphs

import golden

SMOLLM2, RESNET = "HuggingFaceTB/SmolLM2-135M-Instruct", "microsoft/resnet-50"
TASKS = ("smollm2-step", "smollm2-generation", "resnet-step")


def language_model(options: argparse.Namespace) -> tuple[torch.nn.Module, torch.Tensor]:
    layers = {"num_hidden_layers": options.layers} if options.layers else {}
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32, **layers)
    tokens = transformers.AutoTokenizer.from_pretrained(SMOLLM2)(paragraphs(1, 4), return_tensors="pt").input_ids
    return model.to(options.device), tokens[:, :32].to(options.device)


def step(model: torch.nn.Module, batch: dict[str, torch.Tensor], options: argparse.Namespace) -> None:
    compiled = torch.compile(model.train(), backend=options.backend, mode=options.mode)
    golden.resume()
    with autocast(options):
        loss = compiled(**batch).loss
    loss.backward()
    print(f"loss {loss.item():.6f}")


def generation(options: argparse.Namespace) -> None:
    model, tokens = language_model(options)
    # Autocast leaves keys in float32, and on CUDA the static cache refuses values of another dtype.
    for layer in model.model.layers:
        layer.self_attn.v_proj.register_forward_hook(lambda module, given, values: values.float())
    eager, compiled = model.forward, torch.compile(model.forward, backend=options.backend, mode=options.mode)

    @functools.wraps(eager)
    def forward(input_ids: torch.Tensor, **rest: object) -> object:
        """The prompt's pass allocates the cache, which must outlive the memory of a CUDA graph."""
        is_eager = options.mode == "reduce-overhead" and input_ids.shape[1] > 1
        return (eager if is_eager else compiled)(input_ids=input_ids, **rest)

    model.forward = forward
    model.generation_config.update(do_sample=False, cache_implementation=options.cache, disable_compile=True)
    golden.resume()
    with autocast(options):
        made = model.generate(tokens[:, :8], max_new_tokens=5 if options.mode else 3)  # a CUDA graph first warms up
    print(made.tolist())


def autocast(options: argparse.Namespace) -> torch.autocast:
    return torch.autocast(torch.device(options.device).type, torch.bfloat16, enabled=options.precision == "bfloat16")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("precision", choices=["float32", "bfloat16"], help="bfloat16 is autocast")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--backend", default="inductor")
    parser.add_argument("--mode", help="such as reduce-overhead")
    parser.add_argument("--layers", type=int, help="only so many of SmolLM2's 30")
    parser.add_argument("--cache", default="static", choices=["static", "dynamic"])
    options = parser.parse_args()
    transformers.set_seed(0)
    if options.task == "smollm2-generation":
        generation(options)
    elif options.task == "smollm2-step":
        model, tokens = language_model(options)
        step(model, {"input_ids": tokens, "labels": tokens}, options)
    else:
        model = transformers.AutoModelForImageClassification.from_pretrained(RESNET).to(options.device)
        batch = {"pixel_values": images(2)[..., ::2, ::2].contiguous(), "labels": torch.tensor([3, 500])}
        step(model, {name: tensor.to(options.device) for name, tensor in batch.items()}, options)
    print(f"compiled for {torch._dynamo.utils.calculate_time_spent()['total_wall_time']:.1f} s")


if __name__ == "__main__":
    main()
