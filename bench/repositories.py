"""Times a tree of source files to joined and rearranged tokens, against the plain job and `datasets`.

The tree has the corpus's source files, and a repository for each folder of theirs. The last table has
one worker's memory on a single repository of a million files.
"""

import json
from pathlib import Path

from huggingface_hub import hf_hub_download
from measure import (
    TOKENLOOM,
    command_line,
    in_turns,
    launch,
    machine,
    measure,
    one_worker,
    print_table,
    write_jsonl,
)

import tokenloom

PEER = Path(__file__).parent / "peers/datasets_repositories.py"
ADDED = ["<fim_prefix>", "<fim_middle>", "<fim_suffix>", "<file_sep>"]
JOIN = {"use": "join", "by": "folder", "order": "file", "header": "<file_sep>{file}\n"}
MANY_FILES = 1_000_000


def write_tree(corpus: Path, tree: Path, every: int) -> tuple[int, int]:
    """Returns how many files it wrote, and their bytes."""
    sizes = []
    for file in sorted(corpus.glob("*.jsonl")):
        with file.open() as lines:
            for record in map(json.loads, lines):
                folder, _, name = record["id"].rpartition("/")
                repository = folder.replace("/", "-")
                if repository and sum(repository.encode()) % every == 0:
                    (tree / repository).mkdir(parents=True, exist_ok=True)
                    path = tree / repository / f"{name.lstrip('.')}.source"
                    sizes.append(path.write_bytes(record["text"].encode()))
    return len(sizes), sum(sizes)


def main(corpus: Path, peers: Path, repeats: int, every: int, scratch: Path) -> None:
    tree = scratch / "tree"
    out = scratch / "out"
    files, size = write_tree(corpus, tree, every)
    print(f"{machine()}; {files:,} files, {size / 1e6:,.0f} MB")
    source = {"name": "code", "path": str(tree), "format": "text", "hub_split": "all"}
    plain = {"tokenizer": {"name": "gpt2", "add": ADDED}, "sources": [source], "output": str(out)}
    commands = {}
    for name, steps in {"The plain job": [], "fim and join": ["fim", JOIN]}.items():
        job = scratch / f"{len(steps)}.yaml"
        job.write_text(json.dumps(plain | {"steps": steps}))
        commands[name] = [*TOKENLOOM, "run", job]
    seconds = in_turns(commands, repeats, out)
    tokens = tokenloom.open(out).info()["streams"]["train"]["tokens"]
    peer = measure([peers, PEER, tree, out, hf_hub_download("gpt2", "tokenizer.json")], out)
    seconds["datasets"] = peer.seconds
    print(f"Tokens: {tokens:,}, and with datasets {int(peer.output):,}")
    rows = [[n, f"{s:.1f}", f"{s / seconds['The plain job']:.2f}"] for n, s in seconds.items()]
    print_table(["", "Seconds", "× the plain job"], rows)

    records = (
        {"folder": "all", "file": f"src/{n % 997}/{n}.py", "text": f"value_{n} = {n * n}\n" * 20}
        for n in range(MANY_FILES)
    )
    source = {"name": "code", "path": str(write_jsonl(scratch / "many.jsonl", records))}
    job = {"tokenizer": plain["tokenizer"], "sources": [source], "steps": ["fim", JOIN]}
    taken, peak = one_worker(job, out)
    print_table(
        ["Files", "Seconds", "GB"], [[f"{MANY_FILES:,}", f"{taken:.0f}", f"{peak / 1e9:.2f}"]]
    )


if __name__ == "__main__":
    parser = command_line(__doc__, peers=True, repeats=3)
    parser.add_argument("--every", type=int, default=1, help="take one repository in so many")
    launch(main, parser)
