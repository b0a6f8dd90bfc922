"""Your own steps. A step is a plain function, which the job names as `steps.py:NAME`."""


# The first argument is the document's text. The job sets `most`, beside the step. An argument with
# no default, such as `url`, would get the record's field of that name.
def no_shouting(text: str, most: float = 0.5) -> str | None:
    """Drop a text in which more than the share `most` of the letters are capitals."""
    letters = sum(map(str.isalpha, text))
    capitals = sum(map(str.isupper, text))
    # A filter returns the reason to drop, or None to keep. The run counts each reason, and
    # `tokenloom show out --dropped no_shouting` prints what went.
    return "capitals" if capitals > most * letters else None


# To change the text instead, return the new text, and give the function as `map:` in the job.
