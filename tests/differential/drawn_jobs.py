"""Draws tiny jobs from all features, on records that are full of ties.

To add a feature, write a function that changes a `Case`, and give it `@feature(chance)`. To add a
step, add a line to `ANY_STEPS` or `TEXT_STEPS`.
"""

import random
from dataclasses import dataclass, field

import xxhash

WORDS = ["the", "of", "and", "loom", "thread", "weave", "cloth", "wool", "naïve", "織機", "1999"]
LANGUAGES = ["en", "fr", "हिन्दी"]
TEMPLATE = "{% for m in messages %}[{{ m.role }}]{{ m.content }}[end]{% endfor %}"
TEMPLATE += "{% if add_generation_prompt %}[assistant]{% endif %}"
KINDS = {
    "text": {},
    "chat": {"messages": "chat"},
    "completion": {"prompt": "head", "completion": "tail", "ignore_columns": ["chat"]},
    "pair": {
        "prompt": "head",
        "chosen": "tail",
        "rejected": "other",
        "ignore_columns": ["chat"],
    },
}
COLUMNS = ["id", "n", "language", "url", "head", "chat", "rare", "source", "file", "domain"]
"""What a job may keep."""

GENERATE = {"use": "generate", "url": "${oc.env:CHAT_SERVER}", "model": "m", "prompt": "{text}"}

ANY_STEPS = [
    "dedup",
    {"use": "dedup", "kind": "near", "threshold": 0.5, "shingle": 2},
    {"use": "dedup", "prefer": "n"},
    {"use": "cap", "per": "domain", "most": 4},
    {"use": "cap", "per": "language", "most": 3, "by": "n"},
    [{"use": "rank", "by": "n"}, {"use": "condition", "keep": "percentile >= 0.3"}],
    [
        {"use": "rank", "by": "n", "within": "language", "weigh": "bytes"},
        {"use": "repeat", "by": "percentile", "times": {0.5: 2}},
    ],
    {"use": "repeat", "by": "n", "times": {1: 0.5, 2: 2.5}},
    [
        {"use": "tier", "by": "n", "bounds": {1: "low", 2.5: "high"}},
        {"use": "cap", "per": "tier", "most": 5},
    ],
    {"use": "condition", "keep": "language != 'fr'"},
    {"use": "condition", "keep": "domain != 'site1.test' or source == 'a'"},
    {"use": "block_domains", "domains": ["site0.test"]},
    {"use": "sample", "share": 0.8},
    {"use": "length", "min_words": 8},
    {"filter": "own_code.py:coin"},
    {"filter": "own_code.py:even", "cache": True},
    {"map": "own_code.py:to_stream"},
    {"map": "own_code.py:to_split", "missing": "call"},
    {"map": "own_code.py:scored", "cache": True},
    {"use": "own_code.py:FirstOfEachLength"},
    {"use": "own_code.py:Numbered"},
    [GENERATE | {"column": "said"}, {"use": "cap", "per": "said", "most": 2}],
]
TEXT_STEPS = [
    {"use": "dedup_spans", "min_bytes": 24},
    [{"use": "dedup_spans", "min_bytes": 40}, {"filter": "own_code.py:even"}],
    {"use": "dedup_lines", "max_documents": 6},
    {"use": "normalize", "form": "NFD"},
    "mask_secrets",
    {"map": "own_code.py:first_lines"},
    {"map": "own_code.py:first_lines", "cache": True},
    {"map": "own_code.py:first_line"},
    {"map": "own_code.py:labelled"},
    GENERATE | {"max_chars": 30},
    GENERATE | {"keep_original": True},
]
FEATURES = []


@dataclass
class Case:
    draw: random.Random
    job: dict
    records: dict[str, list[dict]]
    """Of each source, by its name."""
    kinds: dict[str, str]
    files: dict[str, str] = field(default_factory=dict)
    """Other files that the job names, with their contents."""

    @property
    def sources(self):
        return self.job["sources"]

    @property
    def training(self):
        return [s for s in self.sources if not (s.get("reference") or s.get("split"))]

    @property
    def has_pairs(self):
        return "pair" in self.kinds.values()

    @property
    def is_all_text(self):
        return set(self.kinds.values()) == {"text"}

    @property
    def follows_input_order(self):
        return not self.job.get("shuffle", True) or any("take" in s for s in self.sources)

    def amount(self, low, high):
        return f"{self.draw.randint(low, high)} {'tokens' if self.job['tokenizer'] else 'bytes'}"

    def any_record(self):
        return self.draw.choice(self.records[self.draw.choice(self.sources)["name"]])


def drawn_case(seed):
    draw = random.Random(seed)
    names = ["b", "a", "c"][: draw.choice([1, 1, 2, 2, 3])]
    choices = draw.choice([["text"]] * 5 + [["text", "chat", "completion"]] * 3 + [["pair"]])
    kinds = {name: draw.choice(choices) for name in names}
    lines = [" ".join(draw.choices(WORDS, k=draw.randint(4, 9))) for _ in range(9)]
    texts = [
        "\n".join(draw.choices(lines, k=draw.randint(1, 4))) for _ in range(draw.randint(4, 14))
    ]
    records = {
        name: [_record(draw, number, texts) for number in range(draw.randint(12, 30))]
        for name in names
    }
    sources = [{"name": name, "path": f"in/{name}", **KINDS[kinds[name]]} for name in names]
    job = {"tokenizer": draw.choice(["bytes", "bytes", None]), "sources": sources, "seed": seed % 3}
    for source in sources:
        if job["tokenizer"] and kinds[source["name"]] == "chat":
            source["template"] = TEMPLATE
    case = Case(draw, job, records, kinds)
    for chance, add in FEATURES:
        if draw.random() < chance:
            add(case)
    return case


def _record(draw, number, texts):
    text = draw.choice(texts)
    cut = draw.choice([4, 9])
    question = {"role": "user", "content": text[:9]}
    answer = {"role": "assistant", "content": text[9:]}
    if draw.random() < 0.2:
        answer["name"] = "weaver"
    opening = [{"role": draw.choice(["system", "user"]), "content": "hello"}]
    record = {
        "text": text,
        "id": number,
        "n": draw.choice([0, 1, 2, 2.5, 3]),
        "rare": draw.choice([None, None, 1, {"a": [2]}]),
        "language": draw.choice(LANGUAGES),
        "url": f"http://site{draw.randrange(3)}.test/{draw.randrange(4)}",
        "head": text[:cut],
        "tail": text[cut:],
        "other": LANGUAGES[number % 2],
        "chat": [*opening[: draw.randrange(2)], question, answer],
    }
    return {key: value for key, value in record.items() if value is not None}


def feature(chance):
    return lambda add: FEATURES.append((chance, add))


def _steps(case, is_text):
    chosen = case.draw.sample(ANY_STEPS + TEXT_STEPS * is_text, case.draw.randint(1, 3))
    return [step for each in chosen for step in (each if isinstance(each, list) else [each])]


@feature(0.25)
def held_out_source(case):
    if len(case.sources) > 1:
        case.sources[-1]["split"] = case.draw.choice(["valid", "test"])


@feature(0.15)
def own_source(case):
    if case.is_all_text:
        case.sources[0]["use"] = "own_code.py:Labelled"


@feature(0.5)
def steps_of_a_source(case):
    source = case.draw.choice(case.sources)
    source["steps"] = _steps(case, case.kinds[source["name"]] == "text")


@feature(0.55)
def shared_steps(case):
    case.job["steps"] = _steps(case, case.is_all_text)


@feature(0.12)
def arrays_or_chats_from_a_map(case):
    if case.is_all_text:
        name = "masked" if case.job["tokenizer"] else "to_chat"
        case.job.setdefault("steps", []).append({"map": f"own_code.py:{name}"})


@feature(0.45)
def dedup(case):
    keys = case.draw.choice([{}, {}, {"threshold": 0.5, "shingle": 2}, {"verify": True}])
    scopes = ["all", "all", "source"] + ["held_out"] * case.is_all_text
    keys |= {"scope": case.draw.choice(scopes)}
    keys |= case.draw.choice([{}, {}, {"prefer": "n"}, {"priority": [case.sources[-1]["name"]]}])
    case.job["dedup"] = keys
    if len(case.training) > 1 and case.draw.random() < 0.3:
        case.training[-1]["reference"] = True


@feature(0.5)
def splits(case):
    case.job["splits"] = case.draw.choice([{"valid": 0.2}, {"valid": 0.15, "test": 0.15}])


@feature(0.3)
def streams(case):
    if case.draw.random() < 0.5:
        case.job["streams"] = "per_source"
    else:
        case.training[0]["stream"] = case.draw.choice(["own", "in-{language}", "{domain}"])


@feature(0.25)
def quota(case):
    source = case.training[0]
    size = case.draw.choice([case.amount(300, 1200), f"{case.draw.randint(3, 12)} documents"])
    source["quota"] = {"train": size}
    if "valid" in case.job.get("splits", ()) and case.draw.random() < 0.5:
        source["quota"]["valid"] = "2 documents"


@feature(0.15)
def take_first(case):
    source = case.training[0]
    steps = [*source.get("steps", ()), *case.job.get("steps", ())]
    if all(isinstance(step, dict) and "use" not in step for step in steps):
        source["take"] = "first"
        source["quota"] = {"valid": case.amount(50, 200), "train": case.amount(300, 900)}


@feature(0.35)
def weights_or_phases(case):
    def weights():
        return {source["name"]: case.draw.randint(1, 3) for source in case.training}

    if case.draw.random() < 0.5:
        case.job["phases"] = [
            {"name": f"phase{number}", "budget": case.amount(200, 1500), "weights": weights()}
            for number in range(case.draw.randint(1, 4))
        ]
        return
    for source, weight in zip(case.training, weights().values(), strict=True):
        source["weight"] = weight
    if case.draw.random() < 0.7:
        case.job["budget"] = case.amount(500, 5000)


@feature(0.25)
def mix_by_columns(case):
    for source in case.training:
        source.pop("weight", None)
    for phase in case.job.get("phases", ()):
        phase["weights"] = {"*": 1}
    by = case.draw.choice([["language"], ["language", "n"], ["source", "domain"]])
    case.job["mix"] = {"by": by, "temperature": case.draw.choice([1, 3])}
    if "phases" not in case.job:
        case.job["budget"] = case.amount(500, 5000)


@feature(0.15)
def scaled(case):
    case.job["scale"] = case.draw.choice([0.2, 0.7])


@feature(0.5)
def packing(case):
    if not case.job["tokenizer"]:
        return
    rows = [
        {"kind": "concat", "seq_len": 64},
        {"kind": "best_fit", "seq_len": 128, "min_tail": 10},
        {"kind": "best_fit", "seq_len": 96, "overflow": "drop"},
        {"kind": "pad", "seq_len": 96, "overflow": "truncate", "side": "left"},
    ]
    limits = [{"seq_len": 96, "overflow": "drop"}]
    case.job["pack"] = case.draw.choice(limits if case.has_pairs else rows)


@feature(0.3)
def small_shards(case):
    case.job["shard_tokens"] = 600


@feature(0.1)
def unshuffled(case):
    case.job["shuffle"] = False


@feature(0.25)
def exclude(case):
    record = case.any_record()
    entry, name, content = case.draw.choice(
        [
            ("removed.txt", "removed.txt", xxhash.xxh3_128_hexdigest(record["text"].encode())),
            ({"urls": "urls.txt"}, "urls.txt", record["url"]),
            ({"passages": "passages.txt"}, "passages.txt", "a private passage of some length"),
        ]
    )
    if name == "passages.txt":
        passage = " " + content.upper()
        record["text"] += passage
        record["tail"] += passage
        record["chat"][-1]["content"] += passage
    case.files[name] = content + "\n"
    case.job["exclude"] = [entry]


@feature(0.15)
def decontaminate(case):
    case.files["benchmark.txt"] = case.any_record()["text"].splitlines()[0]
    case.job["decontaminate"] = {"path": "benchmark.txt", "words": 5, "min_words": 4}


@feature(0.15)
def bad_records(case):
    if "use" not in case.sources[0]:
        case.job["on_error"] = {"max_share": 1}  # It applies to each file.
        case.records[case.sources[0]["name"]].insert(3, {"id": 99, "text": 7})


@feature(0.5)
def map_of_text_on_records(case):
    if not case.is_all_text:
        maps = [{"use": "normalize", "form": "NFD"}, {"map": "own_code.py:labelled", "cache": True}]
        if case.has_pairs:  # `labelled` takes the column that is their rejected side.
            maps.pop()
        steps = case.job.setdefault("steps", [])
        steps.insert(case.draw.choice([0, len(steps)]), case.draw.choice(maps))


@feature(0.2)
def fill_in_the_middle(case):
    steps = case.job.get("steps", [])
    if "text" in [case.kinds[source["name"]] for source in case.training]:
        at = len(steps) - (steps[-1:] == ["dedup"])
        case.job["steps"] = [*steps[:at], "fim", *steps[at:]]
        if case.job["tokenizer"]:
            added = ["<fim_prefix>", "<fim_middle>", "<fim_suffix>"]
            case.job["tokenizer"] = {"name": "bytes", "add": added}


@feature(0.2)
def joining(case):
    pack = case.job.get("pack", {})
    is_cut = pack.get("overflow") == "truncate" or pack.get("min_tail")
    if not case.is_all_text or is_cut or any("take" in source for source in case.sources):
        return
    earlier = [step for each in (case.job, *case.sources) for step in each.get("steps", ())]
    if any(name in str(earlier) for name in ("'repeat'", ":masked", ":to_chat")):
        return
    join = {"use": "join", "by": "language", "max_bytes": case.draw.choice([150, 2000])}
    if any(source.get("stream") == "{domain}" for source in case.sources):
        join["by"] = ["language", "domain"]
    join |= case.draw.choice([{}, {"order": "n"}]) | {"header": "{source}\n"}
    if isinstance(case.job["tokenizer"], dict):
        case.job["tokenizer"]["add"].append("<file_sep>")
        join["header"] = "<file_sep>"
    after = [[], [{"use": "length", "min_words": 20}], ["dedup"]]
    case.job["steps"] = [*case.job.get("steps", []), join, *case.draw.choice(after)]


@feature(0.15)
def counting_tokens(case):
    if case.job["tokenizer"]:
        steps = case.job.setdefault("steps", [])
        steps.insert(case.draw.randint(0, len(steps)), "count_tokens")
