"""Runs a user's corpus step. Its `emit` ends a stage and its `apply` begins the next, both as maps.

In between, the pairs are sorted through storage by their key's hash and then by their documents'
`TIES`, for `reduce`. A key with more pairs than a task can hold spans several sorted runs, and one
task reads them in turn.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pyarrow as pa

from tokenloom.arrays import column, expand, from_strings, one_chunk, rows_of, runs_of, with_columns
from tokenloom.corpus.catalog import StoredChunk
from tokenloom.corpus.operator import CorpusOperator
from tokenloom.corpus.tables import DETAILS, Corpus, table_loader
from tokenloom.corpus.ties import TIE_COLUMNS, TIES
from tokenloom.document import Batch, Document
from tokenloom.errors import JobError, StepError
from tokenloom.exchange.groups import group_offsets, present, whole_groups
from tokenloom.exchange.repartition import Producer, batches, read_all
from tokenloom.hashing import hash_each
from tokenloom.steps.blame import blaming, started, varies
from tokenloom.steps.documents import Documents
from tokenloom.steps.function import FunctionStep
from tokenloom.steps.interrupts import LAST_TRY
from tokenloom.steps.isolated import CRASHES, CrashedError, Isolated, TimedOutError, Work
from tokenloom.steps.load import Definition, arguments_of
from tokenloom.steps.results import WrongResultError
from tokenloom.steps.step import Context, Transform
from tokenloom.storage.location import Location
from tokenloom.storage.segments import Segment, SegmentWriter
from tokenloom.store.values import decode, encode

# Columns that no argument can name, which hold what goes to `reduce` and what comes back.
_EMITTED = "emitted pairs"
_RESULTS = "results of reduce"
# The columns of a part's payload that hold a list of each document's encoded keys and values.
_KEYS = "emitted keys"
_VALUES = "emitted values"
_KEY_HASH = ("key_high", "key_low")
_EXPANSION = 8
"""At most about how much larger a pair is in a sorted table than in its part."""
_BATCH_VALUES = 2**16
_RECHECKED_VALUES = 1000
"""A key is small if it has fewer values than this."""
_RECHECKED_KEYS = 8
"""How many small keys each task reduces twice more, to learn whether the results vary."""
_END = object()
_Key = tuple[bytes, "_Values"]
_IF_MISSING = "give the step missing: call to have it called with None"
_METHODS = {"emit": "text", "reduce": "key, values", "apply": "text, results"}


@dataclass(frozen=True)
class UsersOperator(CorpusOperator):
    """The operator behind a `CorpusStep`."""

    definition: Definition
    name: str = ""
    changes_text = True
    columns = DETAILS | TIE_COLUMNS

    @classmethod
    def of(cls, definition: Definition, instance: Any) -> Self:
        for method, arguments in _METHODS.items():
            if not callable(getattr(instance, method, None)):
                raise JobError(f"{definition.name} needs a method {method}(self, {arguments}).")
        if definition.missing in ("keep", "drop"):
            raise JobError(f"{definition.name} is a corpus step, so its missing can only be call.")
        emit = Emit(definition, False, arguments_of(instance.emit, definition))
        apply = Apply(definition, False, (_RESULTS, *arguments_of(instance.apply, definition, 2)))
        if definition.columns and "columns" not in (*emit.arguments, *apply.arguments):
            raise JobError(
                f'{definition.name} declares columns, so emit or apply needs the argument "columns".'
            )
        return cls(definition, definition.name, signals=[emit], apply=apply)

    def decide(self, corpus: Corpus) -> Corpus:
        """Gives the `result` for each pair, its document's `ordinal`, and its `index` there."""
        load = table_loader(corpus.catalog, self.columns)
        repartition = corpus.repartition
        most = repartition.task_bytes
        chunks = batches(corpus.catalog.chunks, lambda chunk: chunk.payload.size * _EXPANSION, most)
        pairs = [partial(_pairs, load, batch) for batch in chunks]
        shares = whole_groups(pairs, _KEY_HASH, (*TIES, "index"), repartition, "keys")
        folder = repartition.scratch / "results"
        tasks = (
            partial(_reduce, self.definition, first, rest, folder / str(number))
            for number, (first, *rest) in enumerate(shares)
        )
        done = repartition.run("order: reducing", tasks)
        if any(is_varying for _, is_varying in done):
            raise StepError(f"In reduce, {varies(self.definition.name)}")
        return corpus.with_tables([segment.read for stored, _ in done for segment in stored])


class Emit(FunctionStep):
    """Calls `emit`, and hands the encoded pairs to the part."""

    if_missing = _IF_MISSING

    def function(self) -> Callable[..., Any]:
        return partial(_emit_batch if self.definition.batch else _emit, self.definition.make().emit)

    def start(self, context: Context) -> Transform:
        return partial(self._store_pairs, super().start(context))

    def _store_pairs(self, call: Transform, documents: Documents) -> Documents:
        pairs, documents = _without(call(documents), _EMITTED)
        for side, name in enumerate((_KEYS, _VALUES)):
            lists = [[pair[side] for pair in of_document] for of_document in pairs]
            documents.ledger.payload[name] = pa.array(lists, pa.large_list(pa.large_binary()))
        return documents


class Apply(FunctionStep):
    """Calls `apply` with the results that the block's ledger holds."""

    if_missing = _IF_MISSING

    @property
    def reads(self) -> list[str]:
        return [name for name in self.inputs if name != _RESULTS]

    def function(self) -> Callable[..., Any]:
        apply = self.definition.make().apply
        return lambda text, **given: apply(text, given.pop(_RESULTS), **given)

    def start(self, context: Context) -> Transform:
        return partial(self._give_results, super().start(context))

    def _give_results(self, call: Transform, documents: Documents) -> Documents:
        results: list[list[Any]] = [[] for _ in range(len(documents))]
        if verdicts := documents.ledger.verdicts:
            rows = column(verdicts, "document").tolist()
            for row, result in zip(rows, verdicts["result"].to_pylist(), strict=True):
                results[row].append(decode(result))
        documents = replace(documents, columns=documents.columns | {_RESULTS: results})
        return _without(call(documents), _RESULTS)[1]


def _without(documents: Documents, name: str) -> tuple[Any, Documents]:
    """A column, and the documents without it. If all of them timed out, none has set it."""
    columns = dict(documents.columns)
    values = columns.pop(name, [])
    return values, replace(documents, columns=columns, added=documents.added - {name})


def _emit(emit: Callable[..., Any], text: str, /, **given: Any) -> Document:
    pairs = []
    for pair in emit(text, **given) or ():
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise WrongResultError(f"emitted {pair!r:.60}; emit yields pairs of a key and a value")
        pairs.append(_encoded(*pair))
    return Document(columns={_EMITTED: pairs})


def _emit_batch(emit: Callable[..., Any], text: pa.Array, /, **given: Any) -> Batch:
    emitted = emit(text, **given)
    if not isinstance(emitted, tuple) or len(emitted) != 3:
        raise WrongResultError("must return (rows, keys, values) from emit, since it takes batches")
    rows, keys, values = (
        each.to_pylist() if isinstance(each, pa.Array | pa.ChunkedArray) else list(each)
        for each in emitted
    )
    if not len(rows) == len(keys) == len(values) or not all(0 <= n < len(text) for n in rows):
        raise WrongResultError(
            f"must emit as many rows as keys and values, each a position in its batch of {len(text)}"
        )
    pairs: list[list[list[bytes]]] = [[] for _ in range(len(text))]
    for row, key, value in zip(rows, keys, values, strict=True):
        pairs[row].append(_encoded(key, value))
    return Batch(columns={_EMITTED: pairs})


def _encoded(key: Any, value: Any) -> list[bytes]:
    return [encode(_plain(key)), encode(value)]


def _plain(key: Any) -> Any:
    """One form for keys that Python calls equal, such as 1, 1.0 and NumPy's 1. A bool stays one."""
    if isinstance(key, tuple | list):
        return tuple(map(_plain, key))
    if isinstance(key, dict):
        raise WrongResultError("emitted a dict as a key; use a string, a number or a tuple")
    key = key.item() if isinstance(key, np.generic) else key
    return int(key) if isinstance(key, float) and key.is_integer() else key


def _pairs(load: Callable[..., pa.Table], chunks: list[StoredChunk]) -> pa.Table:
    """A row for each pair that the chunks' documents emitted, with the columns that it sorts by."""
    documents = load([(0, chunk) for chunk in chunks])
    payload = pa.concat_tables(read_all([chunk.payload for chunk in chunks]))
    keys = one_chunk(payload[_KEYS])
    rows, index = expand(np.diff(keys.offsets))
    hashes = hash_each(runs_of(*from_strings(keys.flatten())))
    return with_columns(
        rows_of(documents.select(present(documents, TIES)), rows),
        **dict(zip(_KEY_HASH, hashes.T, strict=True)),
        index=index,
        key=keys.flatten(),
        value=one_chunk(payload[_VALUES]).flatten(),
    )


def _reduce(
    definition: Definition, first: Producer, rest: list[Producer], to: Location
) -> tuple[list[Segment], bool]:
    """Reduces the keys of the table `first`, whose last key goes on in the tables `rest`.

    Returns the stored results, and whether `reduce` varies from one call to the next.
    """
    table = first()
    offsets = group_offsets(table, *_KEY_HASH).tolist()
    encoded_keys = one_chunk(table["key"])
    values = table["value"].to_pylist()

    def keys() -> Iterator[_Key]:
        for start, stop in itertools.pairwise(offsets):
            later = rest if stop == len(table) else []
            yield encoded_keys[start].as_py(), _Values(values[start:stop], later)

    make = partial(_reducer, definition)
    if definition.timeout or LAST_TRY.get():
        process = Isolated(definition.name, make, definition.timeout)
        reduce: Work = partial(_isolated, process, definition)
    else:
        reduce = make()
    results = itertools.chain.from_iterable(reduce(keys()))
    stored = []
    with to.create() as file:
        writer = SegmentWriter(to, file)
        for pairs in itertools.chain([table], (read() for read in rest)):
            found = pa.array(list(itertools.islice(results, len(pairs))), pa.large_binary())
            places = pairs.select(["ordinal", "index"])
            stored.append(writer.add(with_columns(places, result=found)))
        next(results, None)  # Lets the last key check that it has no results to spare.
    small = ((key, its_values) for key, its_values in keys() if its_values.are_few)
    sample = list(itertools.islice(small, _RECHECKED_KEYS))
    return stored, list(reduce(sample)) != list(reduce(sample))


def _reducer(definition: Definition) -> Work:
    """Set up the step. The function returned yields the results of some keys, a list at a time.

    Each key ends with the only list of its own that is not full.
    """
    watcher = definition.watcher()
    with watcher.watching():
        step = started(definition.make, definition.name)

    def reduce(keys: Iterable[_Key]) -> Iterator[list[bytes]]:
        for key, values in keys:
            results = _results(step, definition, decode(key), values)
            while True:
                batch = list(itertools.islice(results, _BATCH_VALUES))
                yield batch
                if len(batch) < _BATCH_VALUES:
                    break

    return lambda keys: watcher.each(reduce(keys))


def _isolated(
    reduce: Isolated, definition: Definition, keys: Iterable[_Key]
) -> Iterator[list[bytes]]:
    """Like `reduce(keys)`, but a timeout or a crash names its key. Neither has one record to skip."""
    listed = list(keys)
    number = 0  # Of the key that is being reduced.
    batches_given = 0  # Of that key, which a new process makes again after a crash.
    crashes = Counter[int]()

    def place() -> str:
        key, _ = listed[min(number, len(listed) - 1)]
        return _place(decode(key))

    with blaming(definition.name, place):
        while number < len(listed):
            try:
                for batch in itertools.islice(reduce(listed[number:]), batches_given, None):
                    yield batch
                    batches_given += 1
                    if len(batch) < _BATCH_VALUES:
                        number += 1
                        batches_given = 0
            except TimedOutError as error:
                raise WrongResultError(f"{error} in reduce. Raise its timeout") from None
            except CrashedError:
                crashes[number] += 1
                if crashes[number] == CRASHES:
                    raise


def _place(key: Any) -> str:
    return f"The key {key!r:.80}"


@dataclass
class _Values:
    """A key's values as a batch `reduce` gets them: Arrow arrays, read anew by each loop."""

    first: list[bytes]
    rest: list[Producer]

    @property
    def are_few(self) -> bool:
        """Whether they are cheap to reduce again. A choice can vary only among several values."""
        return not self.rest and 1 < len(self.first) < _RECHECKED_VALUES

    def __iter__(self) -> Iterator[pa.Array]:
        return map(pa.array, self.lists())

    def lists(self) -> Iterator[list[Any]]:
        for encoded in self.encoded():
            for start in range(0, len(encoded), _BATCH_VALUES):
                yield list(map(decode, encoded[start : start + _BATCH_VALUES]))

    def encoded(self) -> Iterator[list[bytes]]:
        yield self.first
        for read in self.rest:
            yield read()["value"].to_pylist()


def _results(step: Any, definition: Definition, key: Any, values: _Values) -> Iterator[bytes]:
    with blaming(definition.name, lambda: _place(key)):
        results: Iterator[Any]
        if definition.batch:
            arrays = _listed(step.reduce(key, values))
            results = (result for array in arrays for result in _listed(array))
        else:
            results = iter(_listed(step.reduce(key, [v for each in values.lists() for v in each])))
        count = sum(map(len, values.encoded()))
        made = 0
        for result in itertools.islice(results, count):
            made += 1
            yield encode(result)
        if made < count or next(results, _END) is not _END:
            raise WrongResultError(
                f"returned {'fewer' if made < count else 'more'} results from reduce than the "
                f"{count:,} values that it was given"
            )


def _listed(results: Any) -> Iterable[Any]:
    if isinstance(results, pa.Array | pa.ChunkedArray):
        return results.to_pylist()
    if not isinstance(results, Iterable) or isinstance(results, str | bytes | Mapping):
        raise WrongResultError(
            f"returned {type(results).__name__} from reduce, which gives a result for each value"
        )
    return results.tolist() if isinstance(results, np.ndarray) else results
