"""Ranks sentences by their likeness to a query, with MiniLM: rank_sentences.py [QUERY [SENTENCE ...]]"""

import statistics
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer, Truncation
from tqdm import tqdm

import kiln

MODEL = "Xenova/all-MiniLM-L6-v2"
QUERY = "How hot does pottery have to get?"
SENTENCES = [
    "The train to Edinburgh leaves from platform four.",
    "Stoneware is fired in a kiln at about 1,200 degrees Celsius.",
    "A compiler turns source code into machine instructions.",
    "Bake the bread in a hot oven for forty minutes.",
    "Clay must dry slowly, or the pot will crack.",
]
MOST_TOKENS = 256


def build_engine() -> kiln.Engine:
    model = hf_hub_download(MODEL, "onnx/model.onnx")
    with tqdm(leave=False, disable=None) as bar:

        def show(phase: str, done: int, total: int) -> None:
            bar.n, bar.total = done, total
            bar.set_description(phase)

        return kiln.build(Path(model), progress=show)


def main(query: str, sentences: list[str]) -> None:
    engine = build_engine()
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.truncation = Truncation(MOST_TOKENS)
    tokenizer.padding = Padding()
    encoded = tokenizer.compile().encode_batch([query, *sentences])
    inputs = {
        "input_ids": np.array([text.ids for text in encoded]),
        "attention_mask": np.array([text.attention_mask for text in encoded]),
        "token_type_ids": np.array([text.type_ids for text in encoded]),
    }

    tokens = engine.run(inputs)["last_hidden_state"]

    vectors = (tokens * inputs["attention_mask"][..., None]).sum(axis=1)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    print(query)
    for likeness, sentence in sorted(zip(vectors[1:] @ vectors[0], sentences, strict=True), reverse=True):
        print(f"  {likeness:6.3f}  {sentence}")
    ms = statistics.median(engine.context().time(inputs, 20)) * 1e3
    print(f"{len(encoded)} texts in {ms:.2f} ms on {engine.device}, {engine.device_description}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else QUERY, sys.argv[2:] or SENTENCES)
