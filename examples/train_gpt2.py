"""Trains a tiny GPT-2 on a dataset. Run it again to go on from its checkpoint.

Usage: train_gpt2.py DATASET CHECKPOINT [STEPS]
"""

import itertools
import sys
from pathlib import Path

import torch
from torch.utils.data import DataLoader
from transformers import GPT2Config, GPT2LMHeadModel

import tokenloom

SEQ_LEN = 64


def train(dataset: str, checkpoint: str, steps: int = 60) -> list[float]:
    data = tokenloom.open(dataset)
    torch.manual_seed(0)
    size = {"n_positions": SEQ_LEN, "n_embd": 32, "n_layer": 2, "n_head": 2}
    tokens = {"vocab_size": data.vocab_size, "bos_token_id": None, "eos_token_id": None}
    model = GPT2LMHeadModel(GPT2Config(**size, **tokens))
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    saved = torch.load(checkpoint) if Path(checkpoint).exists() else {}
    if saved:
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])

    loader = tokenloom.Loader(
        data, batch_size=8, seq_len=SEQ_LEN, epochs=100, state=saved.get("data")
    )
    losses = []
    for batch in itertools.islice(DataLoader(loader, batch_size=None, num_workers=1), steps):
        # Without its cache, the model keeps attention within each document, by the position_ids.
        loss = model(**batch, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        saved["data"] = batch.state
        if len(losses) % 10 == 1:
            print(f"{batch.state['position']:6,} rows read, loss {losses[-1]:.2f}")
    saved |= {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
    torch.save(saved, checkpoint)
    return losses


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    train(sys.argv[1], sys.argv[2], *map(int, sys.argv[3:]))
