"""Encodes a case's prompts as A1111 does, for what diffusers has no option: weights, chunks and A1111's clip skip."""

from typing import Any

import torch
from pictures import CHUNK, Case, end_of_chunk

# A text and its weight. No weight stands for BREAK.
type Piece = tuple[str, float | None]
type Chunk = list[tuple[int, float]]


def chunks_of(tokenizer: Any, pieces: list[Piece]) -> list[Chunk]:
    chunks: list[Chunk] = [[]]
    for text, weight in pieces:
        if weight is None:
            chunks.append([])
            continue
        for token in tokenizer(text, add_special_tokens=False, verbose=False).input_ids:
            if len(chunks[-1]) == CHUNK:
                end = end_of_chunk(tokenizer, [each for each, _ in chunks[-1]], token)
                chunks[-1:] = [chunks[-1][:end], chunks[-1][end:]]
            chunks[-1].append((token, weight))
    return chunks


def encode_chunk(tokenizer: Any, encoder: Any, chunk: Chunk, layer: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The weighted context, and the encoder's first output, which for the second encoder is the pooled vector."""
    padding = [(tokenizer.pad_token_id, 1.0)] * (CHUNK - len(chunk))
    ids, weights = zip((tokenizer.bos_token_id, 1.0), *chunk, (tokenizer.eos_token_id, 1.0), *padding, strict=True)
    result = encoder(torch.tensor([ids]), output_hidden_states=True)
    plain = result.hidden_states[layer]
    weighted = plain * torch.tensor(weights)[:, None]
    return weighted * (plain.mean() / weighted.mean()), result[0]


def run_passes_apart(unet: Any, lengths: list[int]) -> None:
    """Each member of the batch sees only its own tokens, as in A1111 when the prompts differ in length."""
    forward = unet.forward

    def apart(sample: torch.Tensor, timestep: Any, encoder_hidden_states: torch.Tensor, **others: Any) -> Any:
        outputs = [
            forward(sample, timestep, encoder_hidden_states[:, :length], **others)[0][i]
            for i, length in enumerate(lengths)
        ]
        return (torch.stack(outputs),)

    unet.forward = apart


def prompt_arguments(pipeline: Any, case: Case) -> dict[str, Any]:
    """Plain text wherever diffusers' own encoding means the same."""
    prompt, negative = case["prompt"], case["options"].get("negative")
    skip = case["options"].get("clip-skip", 2)
    texts = {"": case.get("pieces") or [(prompt, 1.0)]}
    if negative is not None:
        texts["negative_"] = case.get("negative_pieces") or [(negative, 1.0)]
    count = max(len(chunks_of(pipeline.tokenizer_2, pieces)) for pieces in texts.values())
    if count == 1 and skip == 2 and not case.get("pieces") and not case.get("negative_pieces"):
        return {"prompt": prompt, "negative_prompt": negative}

    encoders = [(pipeline.tokenizer, pipeline.text_encoder), (pipeline.tokenizer_2, pipeline.text_encoder_2)]
    arguments, lengths = {}, {}
    for prefix, pieces in texts.items():
        contexts = []
        for tokenizer, encoder in encoders:
            chunks = chunks_of(tokenizer, pieces)
            lengths[prefix] = len(chunks) * (CHUNK + 2)
            chunks += [[]] * (count - len(chunks))
            results = [encode_chunk(tokenizer, encoder, chunk, -skip) for chunk in chunks]
            contexts.append(torch.cat([context for context, _ in results], 1))
        arguments[f"{prefix}prompt_embeds"] = torch.cat(contexts, -1)
        arguments[f"{prefix}pooled_prompt_embeds"] = results[0][1]
    if len(set(lengths.values())) > 1:
        run_passes_apart(pipeline.unet, [lengths["negative_"], lengths[""]])
    return arguments
