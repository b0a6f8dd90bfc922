"""Recognises what lies beside data: hidden files, other tools' leftovers, and descriptions."""

import json
import re

from tokenloom.errors import TokenloomError
from tokenloom.readers.base import Request
from tokenloom.readers.file import InputFile
from tokenloom.readers.formats.streams import open_text

# Spark passes over every name that begins with "_", but `_posts` and `__init__.py` are data.
LEFTOVER_FOLDER = re.compile(
    r"\..*|__MACOSX|@eaDir|\$RECYCLE\.BIN|lost\+found|PaxHeaders?(\.\d+)?"
    r"|_temporary([-_.].*)?|_spark_metadata|_delta_log|_impala_insert_staging|__magic([-_]job.*)?"
    r"|_(task_)?tmp\..*|_(SCRATCH|DYN)\d.*"
)
_LEFTOVER_FILE = re.compile(
    r"\..*|(readme|licen[cs]e|copying|notice)(\.(txt|md|rst))?|thumbs\.db|desktop\.ini|~\$.*"
    r"|_success|_(common_)?metadata|_(committed|started)_(vacuum)?\d+|.*(\._copying_|_\$folder\$)"
    r"|(dataset_infos?|dataset_dict|state)\.json|cache-[0-9a-f]{16}.*\.arrow"
    r"|[0-9a-f-]{32,}\.(part|cache|uses)|tokenloom-parts",
    re.IGNORECASE | re.DOTALL,
)
_DESCRIPTION = re.compile(
    r"(.*[-_. ])?(meta(data)?|manifest|info|stat(istic)?s|summary|config|schema|index|croissant"
    r"|datapackage)\.jsonl?",
    re.IGNORECASE,
)
_LARGEST_DESCRIPTION = 2**22


def is_leftover(path: str) -> bool:
    """Whether a file's path, below the folder or archive that is being read, shows it is not data."""
    *folders, name = path.split("/")
    return bool(_LEFTOVER_FILE.fullmatch(name) or any(map(LEFTOVER_FOLDER.fullmatch, folders)))


def is_description(file: InputFile, request: Request, any_name: bool = False) -> bool:
    """Whether a file is JSON about the dataset, such as `metadata.json`, and has no text to read.

    With `any_name`, so is every `.json` file that is one object with no list of records in it.
    """
    name = file.location.url.rpartition("/")[2]
    is_named = bool(_DESCRIPTION.fullmatch(name))
    is_candidate = is_named or (any_name and name.lower().endswith(".json"))
    if not is_candidate or file.size > _LARGEST_DESCRIPTION:
        return False
    try:
        with open_text(file, file.head(64), request.format) as stream:
            content = stream.read(_LARGEST_DESCRIPTION + 1)
        value = json.loads(content)
    except TokenloomError:
        return False  # Reading it will say what is wrong.
    except (ValueError, RecursionError):  # Perhaps JSON Lines.
        keys = (
            json.dumps(key, ensure_ascii=a).encode()
            for key in request.needed
            for a in (False, True)
        )
        return (
            is_named
            and len(content) <= _LARGEST_DESCRIPTION
            and not any(key in content for key in keys)
        )
    if isinstance(value, dict) and request.format.records in value:
        return False
    lists = value.values() if isinstance(value, dict) else [value]
    items = [item for each in lists if isinstance(each, list) for item in each]
    records = [each for each in (value, *items) if isinstance(each, dict)]
    kinds = str if request.text else object
    if any(key in r and isinstance(r[key], kinds) for r in records for key in request.needed):
        return False
    return is_named or records == [value]
