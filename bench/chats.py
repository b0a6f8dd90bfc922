"""Tokenizing and masking chats, against the same work in TRL's `SFTTrainer`.

Both run in this process with their imports done, from a JSON Lines file to tokens and masks on
disk, on one core and on all. TRL needs a template with generation markers, and tokenloom is timed
with those and without. The tokens and the masks are compared.
"""

import importlib.resources
import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import datasets
import huggingface_hub
import transformers
import trl
from measure import command_line, launch, machine, print_table
from passages import passages

import tokenloom

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEMPLATES = importlib.resources.files("trl") / "chat_templates"
MARKED, UNMARKED = (str(TEMPLATES / f"smollm2{end}.jinja") for end in ("_training", ""))
MESSAGES, WORDS = 40_000, 60


def write_chats(texts: list[str], turns: int, path: Path) -> None:
    with path.open("w") as file:
        for first in range(0, MESSAGES, 2 * turns):
            messages = [
                {"role": ("user", "assistant")[n % 2], "content": texts[n % len(texts)]}
                for n in range(first, first + 2 * turns)
            ]
            file.write(json.dumps({"messages": messages}) + "\n")


def ours(path: Path, template: str, cores: int, folder: str) -> tokenloom.Dataset:
    source = {"name": "chats", "path": path, "messages": "messages", "template": template}
    job = {"tokenizer": MODEL, "sources": [source], "shuffle": False}
    return tokenloom.run(job, output=folder, engine="inline" if cores == 1 else "local", quiet=True)


def theirs(path: Path, cores: int, folder: str) -> datasets.Dataset:
    # On the tokenizer.json as it is, which AutoTokenizer would rebuild.
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=huggingface_hub.hf_hub_download(MODEL, "tokenizer.json"),
        chat_template=Path(MARKED).read_text(),
        eos_token="<|im_end|>",
    )
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), num_attention_heads=1, **sizes)
    options = {"use_cpu": True, "bf16": False, "max_length": None, "assistant_only_loss": True}
    return trl.SFTTrainer(
        transformers.LlamaForCausalLM(config),
        trl.SFTConfig(folder, dataset_num_proc=cores if cores > 1 else None, **options),
        train_dataset=datasets.Dataset.from_json(str(path), cache_dir=folder),
        processing_class=tokenizer,
    ).train_dataset


def seconds(work: Callable[[str], Any], repeats: int, scratch: Path) -> tuple[float, Any]:
    """The median time of `work` in an empty folder, and its last result."""
    times = []
    for _ in range(repeats):
        started = time.monotonic()
        result = work(tempfile.mkdtemp(dir=scratch))
        times.append(time.monotonic() - started)
    return statistics.median(times), result


def check_equal(data: tokenloom.Dataset, table: datasets.Dataset) -> None:
    for document, row in zip(data["train"].documents, table, strict=True):
        trained = [int(label != -100) for label in row["labels"]]
        assert document.tokens.tolist() == row["input_ids"]
        assert document.arrays["loss_mask"].tolist() == trained


def main(corpus: Path, repeats: int, scratch: Path) -> None:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    datasets.disable_progress_bars()
    texts, path = [" ".join(words) for words in passages(corpus, 1e8, WORDS)], scratch / "in.jsonl"
    rows, every = [], len(os.sched_getaffinity(0))
    for turns, cores in [(1, 1), (4, 1), (4, every), (40, 1)]:
        write_chats(texts, turns, path)
        peer, table = seconds(partial(theirs, path, cores), repeats, scratch)
        row = [str(turns), str(cores), f"{path.stat().st_size / 1e6:.0f}", f"{peer:.1f}"]
        for template in (MARKED, UNMARKED):
            own, data = seconds(partial(ours, path, template, cores), repeats, scratch)
            row.append(f"{own:.1f} ({peer / own:.1f}×)")
            if template == MARKED:
                check_equal(data, table)
        rows.append(row)
    print(machine())
    print_table(["turns", "cores", "MB", "TRL", "with markers", "without"], rows)


if __name__ == "__main__":
    launch(main, command_line(__doc__, repeats=1))
