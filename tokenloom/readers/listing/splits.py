"""Chooses one split among the files of a folder or a glob that is laid out as on the Hub.

The splits come from the `configs` of the dataset's card (its README.md), or else from the names of its
shards, or else from keywords in its paths. Keywords may be there by chance, so where they leave files
over, the job is refused.

The names follow the `datasets` library, which puts a file in every split that it is named for. Here a
file has one split, from the outermost name that gives one, and case does not matter.
"""

import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import yaml

from tokenloom.config.values import listed
from tokenloom.errors import JobError, suggest
from tokenloom.readers.base import Request
from tokenloom.readers.detect import content_by_name, format_by_name
from tokenloom.readers.file import InputFile
from tokenloom.readers.formats.base import Content
from tokenloom.readers.formats.registry import format_called
from tokenloom.readers.not_data import documents_by_size, is_bulk, is_leftover, text_bytes
from tokenloom.storage.location import Location
from tokenloom.terminal import one_line, plural, some

TRAIN = "train"
ALL = "all"
"""As `hub_split`, every split. `datasets` reserves the name for that too."""
_KEYWORDS = dict.fromkeys(["train", "training"], TRAIN)
_KEYWORDS |= dict.fromkeys(["validation", "valid", "dev", "val"], "validation")
_KEYWORDS |= dict.fromkeys(["test", "testing", "eval", "evaluation"], "test")
_SEPARATORS = re.compile(r"[-._ 0-9]")
_SHARD = re.compile(r"(?P<split>\w+(\.\w+)*)-\d{5}-of-\d{5}.*\..*")
_PARTITION = "split="
SplitFiles = dict[str, list[str]]
"""The paths of each split's files, below the folder that is being read."""
_CARD = "README.md"
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---", re.DOTALL)
_LISTS_CONFIGS = re.compile(r"^configs:", re.MULTILINE)


@dataclass(frozen=True)
class Wanted:
    """What a source says about the part of a dataset that it reads."""

    config: str | None = None
    hub_split: str | None = None
    destination: str | None = None
    """The split that the job sends all of the source to, if it does."""
    is_reference: bool = False
    is_benchmark: bool = False

    @property
    def split(self) -> str | None:
        """The split that is asked for, if any. A benchmark's items may be in every split."""
        return self.hub_split or (ALL if self.is_benchmark else None)


def narrow_to_split(
    path: Location,
    base: str,
    request: Request,
    wanted: Wanted,
    found: list[InputFile],
    data: list[InputFile],
) -> tuple[list[InputFile], str | None]:
    """Those of `data` that are to be read, and a sentence about the choice if there was one.

    `found` are all the files at `path`, and `base` is the folder that was searched for them.
    """
    is_whole = wanted.split == ALL or (wanted.is_reference and not wanted.hub_split)
    if not data or (is_whole and not wanted.config):
        return data, None
    files = {_below(base, file): file for file in data}
    folder = base.rpartition("/")[2]
    paths = list(files)
    splits = SplitFiles()
    card = path / _CARD
    has_card = base == path.url and any(file.url == card.url for file in found)
    config = _find_config(card, wanted.config, paths) if has_card else None
    if config:
        splits = config.splits(paths)
        paths = config.files(paths)
    if is_whole:
        return [files[name] for name in paths], None
    splits = splits or _by_shards(paths, folder, wanted)
    if splits and not config and not wanted.hub_split:
        _check_few_strays(files, splits, path)
    are_guessed = not splits
    splits = splits or _by_keywords(paths, reads_partitions="split" not in request.columns)
    if wanted.hub_split:
        split = _requested_split(splits, wanted.hub_split, path, folder)
    elif wanted.destination not in (None, TRAIN) and not _has_train(splits):
        split = None  # All of it is held out, and none of it was meant for training.
    elif are_guessed and not _is_layout(splits, paths, path, request):
        return [files[name] for name in paths], _describe_no_layout(splits, path)
    else:
        _check_no_unread_train([_below(base, file) for file in found], splits, path)
        requested = wanted.destination if len(splits) > 1 else None
        split = choose_split(f"{path}", list(splits), requested)
    if split is None:
        return [files[name] for name in paths], None
    return [files[name] for name in splits[split]], describe_choice(f"{path}", [split], [*splits])


def _below(base: str, file: InputFile) -> str:
    return file.url[len(base) :].lstrip("/")


def _has_train(splits: SplitFiles) -> bool:
    return any(TRAIN in _named_in(split) for split in splits)


def _requested_split(splits: SplitFiles, requested: str, path: Location, folder: str) -> str | None:
    """The split to read, or None for all files. Those count as train, or as what `folder` is called."""
    if splits:
        return choose_split(f"{path}", list(splits), requested)
    if _canonical(requested) not in {TRAIN, folder, *_named_in(folder)}:
        raise JobError(
            f'{path} has no split "{requested}": no file or folder in it is named for one. '
            "Leave out hub_split."
        )
    return None


def _by_shards(paths: list[str], folder: str, wanted: Wanted) -> SplitFiles:
    """The splits of the files `data/SPLIT-00000-of-00001.*`. `folder` is the one that is being read.

    Shards like `data/en-00000-of-00002` are splits only if a keyword or the job confirms that.
    """
    splits: SplitFiles = {}
    for path in paths:
        parent, _, name = path.rpartition("/")
        if (parent or folder) == "data" and (shard := _SHARD.fullmatch(name)):
            splits.setdefault(shard["split"], []).append(path)
    return splits if wanted.hub_split in splits or any(map(_named_in, splits)) else {}


def _check_few_strays(files: dict[str, InputFile], splits: SplitFiles, path: Location) -> None:
    """Raise if much data lies beside the shards. Without a card, only their names rule it out."""
    shards = {name for names in splits.values() for name in names}
    strays = [file for name, file in files.items() if name not in shards]
    shard_bytes = text_bytes(files[name] for name in shards)
    if is_bulk(documents_by_size(strays), text_bytes(strays), shard_bytes):
        names = some([name for name in files if name not in shards])
        raise JobError(
            f"{path} has shards that are named for splits, and much else ({names}). For the shards "
            "alone, give the source `hub_split: train` (for build, --set "
            "sources.main.hub_split=train). Otherwise name the files to read in its path."
        )


def _is_layout(splits: SplitFiles, paths: list[str], path: Location, request: Request) -> bool:
    """Whether keywords lay out the files in splits, or are there by chance. Raises if either may be."""
    named = {name for names in splits.values() for name in names}
    strays = [name for name in paths if name not in named]
    if not strays:
        return bool(splits)
    held_out = [name for split in splits.keys() - {TRAIN} for name in splits[split]]
    if all(_is_one_document(name, request) for name in paths):
        held_out = _suspects_in_tree(held_out, splits.get(TRAIN, []))
    if request.is_tree and len(held_out) < len(strays):
        # A repository's own data, such as `repo/data/test.txt`, is no split of the corpus.
        held_out = [name for name in held_out if _named_in(name.partition("/")[0])]
    if held_out:
        raise JobError(
            f"{path} has files that are named as a held-out split ({some(sorted(held_out))}), and "
            f"others that are named as no split ({some(strays)}). To train on them all, give the "
            "source `hub_split: all` (for build, --set sources.main.hub_split=all). Otherwise "
            + ("give it `hub_split: train`, or " if TRAIN in splits else "")
            + "name the files to read in its path."
        )
    return False


def _is_one_document(name: str, request: Request) -> bool:
    """Whether the file is a page or a file of code, say, and not a set of records."""
    kind = request.format.kind
    format = format_by_name(name) if kind == "auto" else format_called(kind)
    return format is not None and format.is_one_record(request.format)


def _suspects_in_tree(held_out: list[str], train: list[str]) -> list[str]:
    """In a tree of code or pages, the files that may really be held out.

    Any such tree has names like `test/` and `eval_notes.txt`. They count only beside a `train` of
    their own kind, or as a text file at the top that is called nothing else, like `test.txt`.
    """

    def is_text(name: str) -> bool:
        return content_by_name(name) is Content.PLAIN_TEXT

    def could_be_split(name: str) -> bool:
        return is_text(name) or ("/" in name and _is_keyword(name.partition("/")[0]))

    if any(map(could_be_split, train)):
        return list(filter(could_be_split, held_out))
    return [name for name in held_out if is_text(name) and _is_keyword(name.partition(".")[0])]


def _describe_no_layout(splits: SplitFiles, path: Location) -> str | None:
    named = sorted(name for split in splits.keys() - {TRAIN} for name in splits[split])
    if not named:
        return None
    return (
        f"{path} is not laid out in splits, so all of it is read, with "
        f"{plural(len(named), 'file')} named like {one_line(named[0])}"
    )


def _check_no_unread_train(found: list[str], splits: SplitFiles, path: Location) -> None:
    """Raise if a held-out split is the only one because train is in a format that is passed over."""
    if len(splits) > 1 or _has_train(splits):
        return
    files = [name for name in found if format_by_name(name) and not is_leftover(name)]
    read = {name for names in splits.values() for name in names}
    train = [name for name in _by_keywords(files, False).get(TRAIN, []) if name not in read]
    if train:
        raise JobError(
            f"{path}: {some(train)} would be passed over for its format, and only the split "
            f"{one_line(next(iter(splits)))} read. Name the files to read, or give the source a `format`."
        )


def _canonical(split: str) -> str:
    """The name that `datasets` gives a split, such as `validation` for `dev`."""
    return _KEYWORDS.get(split.lower(), split)


def _is_keyword(name: str) -> bool:
    return name.lower() in _KEYWORDS


def _named_in(name: str) -> set[str]:
    """The splits that a file's or a folder's name has a keyword for."""
    return {_KEYWORDS[word] for word in _SEPARATORS.split(name.lower()) if word in _KEYWORDS}


def _by_keywords(paths: Iterable[str], reads_partitions: bool) -> SplitFiles:
    """The splits of the files that have a keyword in their path.

    With `reads_partitions`, a folder `split=test` counts too. A name that all files have, as in
    `training_data/test.jsonl`, gives way to the names below it.
    """
    named = {path: _splits_along(path, reads_partitions) for path in paths}
    splits = _by_outermost(named)
    while len(splits) == 1 and all(named.values()):
        named = {path: along[1:] for path, along in named.items()}
        inner = _by_outermost(named)
        if inner.keys() - splits.keys():
            splits = inner
    return splits


def _splits_along(path: str, reads_partitions: bool) -> list[str]:
    """The split of each name in a path that has one. A name for two, as `train_val`, has none."""
    names = path.split("/")
    if reads_partitions:
        names = [name.removeprefix(_PARTITION) for name in names]
    *folders, file = map(_named_in, names)
    splits = [found.pop() for found in folders if len(found) == 1]
    # A file must belong somewhere, and one that may hold a test set is not for train.
    return [*splits, min(file - {TRAIN} or file)] if file else splits


def _by_outermost(named: dict[str, list[str]]) -> SplitFiles:
    splits: SplitFiles = {}
    for path, along in named.items():
        if along:
            splits.setdefault(along[0], []).append(path)
    return splits


def choose_split(dataset: str, splits: list[str], requested: str | None) -> str:
    """The split to read: the requested one or its synonym, or else the only one, or else train."""
    split = requested or (splits[0] if len(splits) == 1 else TRAIN)
    if split in splits:
        return split
    synonyms = [name for name in splits if _canonical(name) == _canonical(split)]
    if len(synonyms) != 1:
        advice = suggest(split, splits)
        raise JobError(f'{dataset} has no split "{split}" (see hub_split). {advice}')
    return synonyms[0]


def choose_splits(dataset: str, splits: list[str], requested: str | None) -> list[str]:
    return splits if requested == ALL else [choose_split(dataset, splits, requested)]


def describe_choice(dataset: str, chosen: list[str], splits: list[str]) -> str:
    """The sentence with which a run says what it reads."""
    noun = "splits" if len(chosen) > 1 else "split"
    said = f"reading the {noun} {some(chosen, 8)} of {dataset}"
    others = [name for name in splits if name not in chosen]
    return f"{said}, and not {some(others, 8)} (see hub_split)" if others else said


@dataclass(frozen=True)
class _CardConfig:
    name: str
    is_default: bool
    patterns: dict[str, list[str]]
    """The globs of each split. Empty if the config names only a folder."""
    folder: str

    def splits(self, paths: list[str]) -> SplitFiles:
        """The files of each split that has any."""
        found = {split: self._matches(globs, paths) for split, globs in self.patterns.items()}
        return {split: matches for split, matches in found.items() if matches}

    def files(self, paths: list[str]) -> list[str]:
        """Those of `paths` that belong to the config."""
        globs = [glob for globs in self.patterns.values() for glob in globs]
        return self._matches(globs or ["**"], paths)

    def _matches(self, globs: list[str], paths: list[str]) -> list[str]:
        from fsspec.utils import glob_translate

        whole = (posixpath.normpath(posixpath.join(self.folder, glob)) for glob in globs)
        patterns = [re.compile(glob_translate(glob)) for glob in whole]
        return [path for path in paths if any(pattern.match(path) for pattern in patterns)]


def _find_config(card: Location, name: str | None, paths: list[str]) -> _CardConfig | None:
    """The config to read: the named one, or else the only one that has files, or else the default.

    None if the card lists no configs, or none with any of `paths`, as when it was copied beside them.
    """
    lines = card.read().decode("utf-8-sig", errors="replace").splitlines()
    front_matter = _FRONT_MATTER.match("\n".join(lines))
    if not front_matter or not _LISTS_CONFIGS.search(front_matter[1]):
        return None
    try:
        entries = yaml.safe_load(front_matter[1])["configs"] or []
        # Old cards list only the configs' names.
        configs = [_config(entry) for entry in entries if isinstance(entry, dict)]
        present = {config.name: config for config in configs if config.files(paths)}
    except (yaml.YAMLError, KeyError, TypeError, ValueError):
        raise JobError(
            f"{card}: its `configs` cannot be read, so the splits are not known. Fix them, or name "
            "the files to read."
        ) from None
    if not present:
        return None
    if name is None:
        defaults = [config for config in present.values() if config.is_default or len(present) == 1]
        if defaults:
            return defaults[0]
        raise JobError(
            f"{card} lists several configs. Choose with the source's key `config`, or read every file "
            f"with `hub_split: all`. {suggest('', list(present))}"
        )
    if name not in present:
        raise JobError(f'{card} has no config "{name}" with files. {suggest(name, list(present))}')
    return present[name]


def _config(entry: dict[str, Any]) -> _CardConfig:
    name = str(entry.get("config_name", "default"))
    patterns: dict[str, list[str]] = {}
    for item in listed(entry.get("data_files") or []):
        if isinstance(item, dict):
            patterns.setdefault(str(item["split"]), []).extend(listed(item["path"]))
        else:
            patterns.setdefault(TRAIN, []).append(item)
    is_default = bool(entry.get("default")) or name == "default"
    return _CardConfig(name, is_default, patterns, entry.get("data_dir") or "")
