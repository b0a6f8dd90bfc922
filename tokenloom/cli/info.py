"""`tokenloom info`."""

import json

import tokenloom
from tokenloom.cli.options import AsJson, Out


def info(out: Out, as_json: AsJson = False) -> None:
    """Print a dataset's counts and digest."""
    from tokenloom.cli.summary import summary

    data = tokenloom.open(out)
    print(json.dumps(data.info(), indent=2) if as_json else summary(data))
