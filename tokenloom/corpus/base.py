"""The base class of a user's corpus steps. `docs/steps.md` is the manual."""

from tokenloom.steps.base import UserStep


class CorpusStep(UserStep):
    """A step that decides with the whole corpus in view. Subclass it, and define three methods.

    - `emit(self, text)` gets a document, and yields any number of `(key, value)`.
    - `reduce(self, key, values)` gets the list of all values that were emitted under a key, and
      returns a result for each. Their order comes from the documents' content, never from their
      place in the input, so it is the same on every engine and for every layout of files.
    - `apply(self, text, results)` gets a document again, with the results for what it emitted, in
      the order emitted. It returns what a map does: strings, `Document`s, or None to drop it.

    `emit` and `apply` ask for columns by naming them as further arguments. The three may run in
    different processes, so they share nothing through `self` but what the constructor and `setup`
    made. Only one key's values must fit in memory, and with `batch = True` not even those.

    Example:
        >>> class OneOfEachLength(tokenloom.CorpusStep):
        ...     def emit(self, text):
        ...         yield len(text), None
        ...
        ...     def reduce(self, key, values):
        ...         return [place == 0 for place in range(len(values))]
        ...
        ...     def apply(self, text, results):
        ...         return text if results[0] else tokenloom.Document(drop="same_length")
        >>> job = {"sources": [{"name": "web", "path": "corpus"}], "steps": [OneOfEachLength]}
        >>> len(tokenloom.run(job, output="out/lengths", quiet=True)["train"].documents)
        3
    """
