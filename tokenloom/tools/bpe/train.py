"""Trains byte-level BPE with the library `tokenizers`, measures it, and writes its folder."""

import json
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import tokenizers
from tokenizers import decoders, models, pre_tokenizers, trainers

from tokenloom.arrays import Ints, offsets_of
from tokenloom.config.job import Job
from tokenloom.config.load import JobLike, load_job
from tokenloom.config.sections import TokenizerConfig
from tokenloom.errors import JobError
from tokenloom.executors.choose import Engines
from tokenloom.kernels.distinct_words import DistinctWords
from tokenloom.plan.planner import make_plan
from tokenloom.progress import Reporter
from tokenloom.runner.preflight import make_context
from tokenloom.storage.location import Location
from tokenloom.terminal import size
from tokenloom.tokenizers.find import resolve
from tokenloom.tokenizers.spec import MODEL, TokenizerSpec
from tokenloom.tools.bpe.documents import Pool, gather
from tokenloom.tools.bpe.passages import Passages
from tokenloom.tools.estimate.predict import WithoutRay
from tokenloom.tools.estimate.temporary import in_temporary_store
from tokenloom.usercode.modules import user_imports

EOS = "<|endoftext|>"
SAMPLE_BYTES = 256 * 10**6
MOST_DISTINCT = 8 * 10**6
"""The `DistinctWords.cost` at which the sample ends. The library holds up to 150 times as much."""
_CONFIG = "tokenizer_config.json"
_BATCH_BYTES = 2**18
_CAPITAL = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_SMALL = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_LEADING = r"[^\r\n\p{L}\p{N}]?"
_CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
_WORDS = (
    f"{_LEADING}{_CAPITAL}*{_SMALL}+{_CONTRACTION}|{_LEADING}{_CAPITAL}+{_SMALL}*{_CONTRACTION}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
"""The fast path knows a pattern by its exact spelling."""


@dataclass(frozen=True)
class SourceResult:
    trained: int
    """Its bytes in the sample."""
    measured: int
    """Its bytes that the tokenizers were measured on."""
    tokens: int
    present_tokens: int | None
    """What the job's own tokenizer makes of those bytes, if it has one."""


@dataclass(frozen=True)
class Trained:
    vocab_size: int
    present: str | None
    """The name of the job's own tokenizer."""
    sources: dict[str, SourceResult]
    ended_early: bool
    """Whether `MOST_DISTINCT` cut the sample short."""


def train(
    job: JobLike,
    output: str,
    vocab_size: int,
    special: Sequence[str] = (),
    overrides: Sequence[str] = (),
    workers: int = 1,
    overwrite: bool = False,
    quiet: bool = False,
) -> Trained:
    report = Reporter(quiet)
    config = load_job(job, overrides)
    added = config.tokenizer.add if config.tokenizer else []
    special = list(dict.fromkeys([EOS, *special, *added]))
    _check_arguments(vocab_size, special)
    target = Location.of(output, config.storage_options)
    _check_output(target, overwrite)
    with (
        tempfile.TemporaryDirectory(prefix="tokenloom-") as folder,
        tempfile.TemporaryFile() as file,
    ):
        pool, present = _gathered(config, Location.of(folder), workers, report)
        passages = Passages.of(pool, file)
        names = pool.catalog.sources
        del pool
        measured = [passages.to_measure(number, config.seed) for number in range(len(names))]
        texts = [passages.read(numbers) for numbers in measured]
        present_tokens = _count(present, config.tokenizer, texts) if present else None
        pa.default_memory_pool().release_unused()

        order = passages.to_train_on(np.concatenate(measured), SAMPLE_BYTES, config.seed)
        sample = Sample(passages, order)
        report.say(f"train: up to {size(passages.sizes[order].sum())} of text")
        tokenizer = fit(iter(sample), vocab_size, special)
        files = _files(tokenizer, special)
        for name, data in files.items():
            Path(folder, name).write_bytes(data)
        keys = TokenizerConfig(name=folder, backend="fast")
        tokens = _count(resolve(keys), keys, texts)
    for name, data in files.items():
        (target / name).write(data)

    used = order[: sample.count]
    trained = np.bincount(passages.sources[used], passages.sizes[used], len(names))
    sources = {
        name: SourceResult(
            trained=int(trained[number]),
            measured=int(passages.sizes[measured[number]].sum()),
            tokens=tokens[number],
            present_tokens=present_tokens[number] if present_tokens else None,
        )
        for number, name in enumerate(names)
        if not config.sources[number].reference
    }
    ended_early = sample.count < len(order)
    present_name = present.name if present else None
    return Trained(tokenizer.get_vocab_size(), present_name, sources, ended_early)


def _check_arguments(vocab_size: int, special: list[str]) -> None:
    least = 256 + len(special)
    if vocab_size < least:
        raise JobError(
            f"--vocab-size: the bytes and the special tokens alone take {least} ids. Give more."
        )
    for token in special:
        if len(token) < 2:
            raise _forgeable(token)


def _forgeable(token: str) -> JobError:
    return JobError(
        f'--special: plain text would give the token "{token}" too. Spell it like <|name|>.'
    )


def _check_output(target: Location, overwrite: bool) -> None:
    if target.is_local and Path(target.url).is_file():
        raise JobError(f"{target} is a file. Give -o a folder.")
    names = set(target.names())
    # Another tokenizer's further files would be loaded along with ours.
    if others := names - {MODEL, _CONFIG}:
        raise JobError(f"{target} holds other files, such as {min(others)}. Give -o a new folder.")
    if MODEL in names and not overwrite:
        raise JobError(f"{target} holds a tokenizer. Give -o a new folder, or pass --overwrite.")


def _gathered(
    job: Job, folder: Location, workers: int, report: Reporter
) -> tuple[Pool, TokenizerSpec | None]:
    """The job's pool, whose parts are in `folder`, and the job's tokenizer."""
    store = folder / "store"
    with user_imports(), Engines(WithoutRay(workers=workers), report) as engines:
        # Planned for the job's real output, since a run does not take that for input.
        with_output = job.model_copy(update={"output": job.output or store.url})
        real = make_plan(with_output, None, report, folder / "data")
        with in_temporary_store(real, job, store) as plan:
            pool = gather(replace(plan, sessions={}), SAMPLE_BYTES, engines, report)
        return pool, real.tokenizer


@dataclass
class Sample:
    """The texts for the library: the passages in `order`, until they have too many distinct words."""

    passages: Passages
    order: Ints
    count: int = 0
    """How many of the passages it has given."""

    def __iter__(self) -> Iterator[list[str]]:
        words = DistinctWords()
        batches = offsets_of(self.passages.sizes[self.order])[:-1] // _BATCH_BYTES
        for numbers in np.split(self.order, np.flatnonzero(np.diff(batches)) + 1):
            if words.cost > MOST_DISTINCT:
                return
            self.count += len(numbers)
            yield words.add(self.passages.read(numbers)).to_pylist()


def fit(texts: Iterator[list[str]], vocab_size: int, special: list[str]) -> tokenizers.Tokenizer:
    """Words are split as in o200k_base, which keeps combining marks with their letters."""
    tokenizer = tokenizers.Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(tokenizers.Regex(_WORDS), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size,
        special_tokens=special,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer


def _files(tokenizer: tokenizers.Tokenizer, special: list[str]) -> dict[str, bytes]:
    model = tokenizer.to_str(pretty=True)
    merged = {"".join(pair) for pair in json.loads(model)["model"]["merges"]}
    if clashes := merged.intersection(special):
        raise _forgeable(min(clashes))
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": EOS,
        "additional_special_tokens": special[1:],
        "clean_up_tokenization_spaces": False,
    }
    return {_CONFIG: json.dumps(config, indent=2).encode(), MODEL: model.encode()}


def _count(
    spec: TokenizerSpec, keys: TokenizerConfig | None, texts: list[pa.LargeStringArray]
) -> list[int]:
    """The tokens in each of `texts`, without BOS and EOS."""
    tokenizer = make_context(spec, keys, 0, Reporter(quiet=True)).tokenizer
    return [sum(len(tokenizer.encode(text)) for text in each.to_pylist()) for each in texts]
