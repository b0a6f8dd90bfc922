"""Recognises what lies beside data: hidden files, other tools' leftovers and descriptions.

Whatever is passed over on a guess must be small beside what is read, which `is_bulk` checks.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable

from tokenloom.errors import TokenloomError
from tokenloom.readers.base import Request
from tokenloom.readers.file import InputFile
from tokenloom.readers.formats.csv import has_text_column
from tokenloom.readers.formats.registry import FORMATS
from tokenloom.readers.formats.streams import COMPRESSION_SUFFIXES, EXPANSION, read_start

# Spark passes over every name that begins with "_", but `_posts` and `__init__.py` are data.
LEFTOVER_FOLDER = re.compile(
    r"\..*|__MACOSX|@eaDir|\$RECYCLE\.BIN|lost\+found|PaxHeaders?(\.\d+)?"
    r"|_temporary([-_.].*)?|_spark_metadata|_delta_log|_impala_insert_staging|__magic([-_]job.*)?"
    r"|_(task_)?tmp\..*|_(SCRATCH|DYN)\d.*"
)
_LEFTOVER_FILE = re.compile(
    r"\..*|thumbs\.db|desktop\.ini|~\$.*"
    r"|_success|_(common_)?metadata|_(committed|started)_(vacuum)?\d+|.*(\._copying_|_\$folder\$)"
    r"|(dataset_infos?|dataset_dict|state)\.json|cache-[0-9a-f]{16}.*\.arrow"
    r"|[0-9a-f-]{32,}\.(part|cache|uses|note|tokenizer|origins)|tokenloom-parts",
    re.IGNORECASE | re.DOTALL,
)
_NOTE = re.compile(r"(readme|licen[cs]e|copying|notice)(\.(txt|md|rst))?", re.IGNORECASE)
_DESCRIPTION = re.compile(
    r"(.*[-_. ])?(meta(data)?|manifest|info|stat(istic)?s|summary|config|schema|index|croissant"
    r"|datapackage)\.(jsonl?|[ct]sv)",
    re.IGNORECASE,
)
_SPECIFICATION = re.compile(r"(croissant|datapackage|schema|config)\.json$", re.IGNORECASE)
"""Such a file has a sentence for each of the data's fields."""
_PROSE = re.compile(r"\w \w+[,.]? \w|\w[,.] \w+ \w|[^\x00-\x7f]{10}")
"""Three words in a row, or as much of a script that has no spaces."""
_WORDS = re.compile(r"[^\W\d_][,.]? [^\W\d_]|[^\x00-\x7f]{3}")
"""Two words in a row: a short text, or a label."""
_JSON_FIELD = re.compile(r'"(\w+)":\s*(?:\[\s*)?"((?:[^"\\]|\\.)*)')
_ESCAPE = re.compile(r"\\u[0-9a-fA-F]{4}")
_LARGEST_DESCRIPTION = 2**22
_TABLE_SAMPLE = 2**16
NAMED_SHARE = 1 / 4
"""The most bytes to pass over for each byte that is read, if their names suggest metadata."""
UNNAMED_SHARE = 1 / 10
_FEW_DOCUMENTS = 3
"""So few documents are taken for notes, however little is read."""
_DOCUMENT_BYTES = 2**12


def is_leftover(path: str, in_repository: bool = False) -> bool:
    """Whether a file's path, below the folder or archive that is being read, shows it is not data.

    A README or a licence is a note beside the data, but it is a part of a repository.
    """
    *folders, name = path.split("/")
    if _NOTE.fullmatch(name) and not (in_repository and folders):
        return True
    return bool(_LEFTOVER_FILE.fullmatch(name) or any(map(LEFTOVER_FOLDER.fullmatch, folders)))


def is_named_as_description(file: InputFile) -> bool:
    return bool(_DESCRIPTION.fullmatch(file.basename))


def count_texts(file: InputFile, request: Request) -> int:
    """About how many records at the start of a JSON or CSV file have words in some field."""
    if _SPECIFICATION.search(file.url):
        return 0
    sample = _sample(file, request)
    if ".json" not in file.basename.lower():
        return sum(bool(_WORDS.search(row)) for row in sample.splitlines()[1:])
    fields = _JSON_FIELD.findall(_ESCAPE.sub("é", sample))
    counts = Counter(name for name, value in fields if _WORDS.search(value))
    # A text that fills the sample may be followed by any number of others.
    return max(counts.values(), default=0) * (1 + file.size // _TABLE_SAMPLE)


def _sample(file: InputFile, request: Request) -> str:
    return read_start(file, _TABLE_SAMPLE, request.format).decode(errors="replace")


def is_side_table(file: InputFile, request: Request) -> bool:
    """Whether a CSV file lacks the text column, and is named as metadata or has no prose in another."""
    if has_text_column(file, request):
        return False
    if is_named_as_description(file):
        return True
    return not any(map(_PROSE.search, _sample(file, request).splitlines()[1:]))


def is_description(file: InputFile, request: Request, any_name: bool = False) -> bool:
    """Whether a file is JSON about the dataset, such as `metadata.json`, and has no text to read.

    With `any_name`, so is every `.json` file that is one object with no records and no prose.
    """
    name = file.basename.lower()
    is_named = ".json" in name and is_named_as_description(file)
    is_candidate = is_named or (any_name and name.endswith(".json"))
    if not is_candidate or file.size > _LARGEST_DESCRIPTION:
        return False
    try:
        content = read_start(file, _LARGEST_DESCRIPTION + 1, request.format)
        value = json.loads(content)
    except TokenloomError:
        return False  # Reading it will say what is wrong.
    except (ValueError, RecursionError):  # Perhaps JSON Lines.
        keys = [json.dumps(key) for key in request.needed]
        keys += [json.dumps(key, ensure_ascii=False) for key in request.needed]
        has_key = any(key.encode() in content for key in keys)
        return is_named and len(content) <= _LARGEST_DESCRIPTION and not has_key
    if isinstance(value, dict) and request.format.records in value:
        return False
    lists = value.values() if isinstance(value, dict) else [value]
    items = [item for each in lists if isinstance(each, list) for item in each]
    records = [each for each in (value, *items) if isinstance(each, dict)]
    kinds = str if request.text else object
    if any(key in r and isinstance(r[key], kinds) for r in records for key in request.needed):
        return False
    if is_named:
        return True
    return records == [value] and not _PROSE.search(json.dumps(value, ensure_ascii=False))


def is_bulk(documents: int, passed_bytes: int, read_bytes: int, share: float = NAMED_SHARE) -> bool:
    """Whether files that may hold so many `documents` are too much to pass over."""
    return documents > _FEW_DOCUMENTS and passed_bytes > share * read_bytes


def documents_by_size(files: Iterable[InputFile]) -> int:
    """A guess at the documents in files that may each hold many."""
    return sum(1 + text_bytes([file]) // _DOCUMENT_BYTES for file in files)


def text_bytes(files: Iterable[InputFile]) -> int:
    """A guess at the files' size without compression."""
    formats = [f".{name}" for each in FORMATS if each.is_compressed for name in each.extensions]
    suffixes = (*COMPRESSION_SUFFIXES, ".zip", ".tgz", *formats)
    return sum(
        file.size * (EXPANSION if file.url.lower().endswith(suffixes) else 1) for file in files
    )
