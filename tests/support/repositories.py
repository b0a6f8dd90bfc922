"""Records of source files in repositories, and what joining them must give."""

import itertools
import random

from support import WORDS, build, write_jsonl

HEADER = "<file_sep>{path}\n"
JOIN = {"use": "join", "by": "repo", "order": "path", "header": HEADER}
BYTES = {"name": "bytes", "add": ["<file_sep>", "<s>"]}
SEPARATOR = 256


def files(repositories=12, seed=0):
    """Records with `repo`, `path`, `stars` and `text`, in a shuffled order."""
    draw = random.Random(seed)
    records = [
        {
            "repo": f"repo{repo}",
            "path": f"src/{number:02}.py",
            "stars": repo,
            "text": f"# file {repo}-{number}.\n"
            + " ".join(draw.choices(WORDS, k=draw.randrange(40))),
        }
        for repo in range(repositories)
        for number in range(draw.randint(1, 9))
    ]
    draw.shuffle(records)
    return records


def spread(records, count=3):
    for number in range(count):
        write_jsonl(f"in/{number}.jsonl", records[number::count])
    return "in"


def place_of(record, records, count=3):
    number = records.index(record)
    return f"in/{number % count}.jsonl", number // count


def joined(records, **keys):
    return build(spread(records), **{"tokenizer": BYTES, "steps": [JOIN], **keys})


def headed(record):
    return HEADER.format(**record) + record["text"]


def expected(records):
    """The text of each repository, sorted."""
    ordered = sorted(records, key=lambda record: (record["repo"], record["path"]))
    groups = itertools.groupby(ordered, lambda record: record["repo"])
    return sorted("".join(map(headed, group)) for _, group in groups)


def texts_of(data, stream="train"):
    """The text of each document, sorted. Its pieces are put together."""
    if not data.manifest["tokenizer"]:
        return sorted(document.text for document in data[stream].documents)
    pieces = {}
    for piece in sorted(data[stream].documents, key=lambda piece: piece.offset):
        pieces.setdefault((piece.content_hash, piece.epoch), []).extend(piece.tokens.tolist())
    has_bos = data.manifest["tokenizer"]["bos"] is not None
    return sorted(data.decode(ids[has_bos:-1]) for ids in pieces.values())
