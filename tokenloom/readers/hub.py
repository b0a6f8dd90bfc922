"""Resolves `hf://datasets/OWNER/NAME@REVISION` to its files at one commit."""

import posixpath
import re
from dataclasses import dataclass, field, replace
from urllib.parse import unquote

from tokenloom.errors import JobError, suggest
from tokenloom.readers.file import InputFile
from tokenloom.readers.walk import expand
from tokenloom.storage.hub import remedy
from tokenloom.storage.location import Location

_URL = re.compile(
    r"hf://datasets/(?P<name>[^/@]+/[^/@]+)"
    r"(@(?P<revision>refs/(convert|pr)/\w+|[^/]+))?(?P<below>/.*)?"
)


@dataclass
class HubDataset:
    """A dataset on the Hugging Face Hub, pinned to one commit."""

    name: str
    commit: str
    pinned: Location
    """The source's path, with its revision replaced by the commit."""
    files: list[InputFile] = field(default_factory=list)
    """The files of the chosen config and split. Empty if the path names files or a folder."""
    text_by_line: bool = False


def find(path: Location, config: str | None, split: str | None) -> HubDataset | None:
    """The Hub dataset that `path` names, or None if it is not an `hf://datasets/` URL."""
    if not (url := _URL.fullmatch(path.url)):
        return None
    from huggingface_hub import HfApi

    name, revision = url["name"], url["revision"] and unquote(url["revision"])
    try:
        api = HfApi(token=path.options.get("token"))
        commit = str(api.dataset_info(name, revision=revision, expand=["sha"]).sha)
    except Exception as error:
        raise JobError(f'cannot get the dataset "{name}": {remedy(error)}') from None
    # A commit never changes, and the Hub limits requests, so its listings are cached.
    options = path.options | {"use_listings_cache": True}
    root = Location(f"hf://datasets/{name}@{commit}", options)
    dataset = HubDataset(name, commit, replace(root, url=root.url + (url["below"] or "")))
    if not url["below"]:
        _find_split(dataset, config, split)
    return dataset


def choose_split(dataset: str, splits: list[str], requested: str | None) -> str:
    """The split to read: the requested one, or else the only one, or else train."""
    split = requested or (splits[0] if len(splits) == 1 else "train")
    if split not in splits:
        raise JobError(
            f'{dataset} has no split "{split}" (see hub_split). {suggest(split, splits)}'
        )
    return split


def _find_split(dataset: HubDataset, config: str | None, split: str | None) -> None:
    """Set `dataset.files` to the files of a split, as the `datasets` library resolves them."""
    import datasets

    datasets.disable_progress_bars()
    try:
        token = dataset.pinned.options.get("token")
        builder = datasets.load_dataset_builder(
            dataset.name, config, revision=dataset.commit, token=token
        )
    except Exception as error:
        cause = " ".join(str(error).partition("Example of usage")[0].split())
        advice = " Choose with the source's key `config`." if "onfig" in cause else ""
        raise JobError(f'cannot get the dataset "{dataset.name}": {cause}{advice}') from None
    splits = {str(name): urls for name, urls in (builder.config.data_files or {}).items()}
    split = choose_split(dataset.name, list(splits), split)
    names = {url.removeprefix(f"{dataset.pinned.url}/") for url in splits[split]}
    folder = posixpath.commonpath([posixpath.dirname(name) for name in names])
    listed, _ = expand(dataset.pinned / folder if folder else dataset.pinned)
    dataset.files = [
        f for f in listed if f.location.url.removeprefix(f"{dataset.pinned.url}/") in names
    ]
    if len(dataset.files) != len(names):
        raise JobError(
            f"{dataset.name} keeps its files elsewhere, or in archives. Download them first."
        )
    dataset.text_by_line = builder.name == "text"
