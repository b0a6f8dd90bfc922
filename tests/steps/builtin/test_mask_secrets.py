"""Every secret here is made when the tests run, so the file holds none for a scanner to find."""

import ast
import base64
import json
import random
import re
import string
import textwrap
import tomllib
from pathlib import Path
from urllib.parse import quote

import pytest
import yaml
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from hypothesis import given, settings
from hypothesis import strategies as st
from support import build, stored, write_jsonl
from support.steps import arrow, notes, run

from tokenloom.steps.builtin.mask_secrets import MaskSecrets

MASK = "REDACTED"
ALNUM = string.ascii_letters + string.digits
PRIVATE = "PRIVATE" + " KEY"


def mask(text, **parameters):
    return MaskSecrets(**parameters)(arrow([text])).text[0].as_py()


def noise(count, alphabet=ALNUM, seed=0):
    return "".join(random.Random(seed).choices(alphabet, k=count))


def wrapped(size, width=64, seed=0):
    return textwrap.wrap(base64.b64encode(random.Random(seed).randbytes(size)).decode(), width)


def armour(label, lines):
    return "\n".join([f"-----BEGIN {label}-----", *lines, f"-----END {label}-----", ""])


def real_keys():
    plain = pem.NoEncryption()
    locked = pem.BestAvailableEncryption(b"open")
    key = rsa.generate_private_key(65537, 1024)
    forms = pem.PrivateFormat
    for each, form, encryption in [
        (key, forms.TraditionalOpenSSL, plain),
        (key, forms.TraditionalOpenSSL, locked),
        (key, forms.PKCS8, plain),
        (key, forms.PKCS8, locked),
        (key, forms.OpenSSH, plain),
        (ec.generate_private_key(ec.SECP256R1()), forms.TraditionalOpenSSL, plain),
        (ec.generate_private_key(ec.SECP256R1()), forms.PKCS8, plain),
        (ed25519.Ed25519PrivateKey.generate(), forms.PKCS8, plain),
        (ed25519.Ed25519PrivateKey.generate(), forms.OpenSSH, plain),
    ]:
        yield each.private_bytes(pem.Encoding.PEM, form, encryption).decode()


KEYS = [
    *real_keys(),
    armour(f"PGP {PRIVATE} BLOCK", ["Version: GnuPG v2", "", *wrapped(300), "=k3Zq"]),
    "\n".join(["Private-Lines: 3", *wrapped(105), "Private-MAC: " + "0f" * 20, ""]),
]


def lines_masked(key):
    return re.sub(r"(?m)^[\w+/=]+$", MASK, key)


def each_line(form, joint):
    return lambda key: joint.join(form.format(line) for line in key.splitlines())


def sum_of(form, joint):
    return lambda key: f"key = ({each_line(form, joint)(key)})\nprint(key)\n"


LAYOUTS = {
    "file": lambda key: key,
    "CRLF": lambda key: key.replace("\n", "\r\n"),
    "JSON": lambda key: json.dumps({"private_key": key, "next": "value"}),
    "JSON of PHP": lambda key: json.dumps([key]).replace("/", "\\/"),
    "JSON in JSON": lambda key: json.dumps(json.dumps({"key": key})),
    "YAML": lambda key: "key: |\n" + textwrap.indent(key, "    ") + "next: value\n",
    "adjacent literals": sum_of('"{}\\n"', "\n    "),
    "bytes": sum_of("b'{}\\n'", "\n    "),
    "sum": sum_of('"{}\\n"', " +\n    "),
    "tight sum": sum_of('"{}"', "+NL+"),
    "list": sum_of('"{}"', ", "),
    "calls": each_line('text.append("{}");', "\n"),
    "additions": each_line('key += "{}\\n"', "\n"),
    "comment": each_line("// {}", "\n"),
    "diff": each_line("+{}", "\n"),
    "HTML": each_line("{}", "<br>\n"),
    "XML": each_line("{}", "&#13;\n"),
    "URL": lambda key: quote(key, safe="") if "BEGIN" in key and ":" not in key else key,
    "one line": each_line("{}", " "),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_line_of_a_private_key_is_replaced_and_nothing_around_it(layout):
    write = LAYOUTS[layout]
    for key in KEYS:
        assert mask(write(key)) == write(lines_masked(key))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(48, 400), st.sampled_from([64, 70, 76]), st.sampled_from(list(LAYOUTS)))
def test_a_keys_last_line_is_replaced_whatever_its_length(size, width, layout):
    key = armour(PRIVATE, wrapped(size, width, seed=size))
    assert mask(LAYOUTS[layout](key)) == LAYOUTS[layout](lines_masked(key))


def test_a_key_that_is_cut_short_is_replaced_and_the_code_after_it_stays():
    start = "\n".join(KEYS[0].splitlines()[:4])
    assert mask(start[:-58]) == lines_masked(start)
    assert mask(f"{start}\nreturn key\n") == f"{lines_masked(start)}\nreturn key\n"


def test_a_key_without_armour_or_encoded_again_is_replaced():
    public = "".join(wrapped(90))
    for key in (KEYS[number] for number in (0, 2, 4, 5, 6, 7, 8)):
        for value in ("".join(key.splitlines()[1:-1]), base64.b64encode(key.encode()).decode()):
            masked = mask(yaml.safe_dump({"key": value, "public": public}))
            assert yaml.safe_load(masked) == {"key": MASK, "public": public}


TOKENS = [
    "gh" + "p_" + noise(36),
    "github" + "_pat_" + noise(22) + "_" + noise(59),
    "gl" + "pat-" + noise(20),
    "AK" + "IA" + noise(16, string.ascii_uppercase + "234567"),
    "AI" + "za" + noise(35, ALNUM + "_-"),
    "xo" + f"xb-{noise(12, string.digits)}-{noise(13, string.digits)}-{noise(24)}",
    "sk" + "_live_" + noise(99),
    "sk" + "-" + noise(48),
    "sk" + "-proj-" + noise(156, ALNUM + "_-"),
    "sk" + "-ant-api03-" + noise(93, ALNUM + "_-") + "AA",
    "h" + "f_" + noise(34, string.ascii_letters),
    "np" + "m_" + noise(36),
    "py" + "pi-AgEIcHlwaS5vcmc" + noise(150, ALNUM + "_-"),
    "S" + f"G.{noise(22)}.{noise(43)}",
]


@pytest.mark.parametrize("form", ["{}", 'T="{}"', "Bearer {}.", "a\\n{}\\n", "https://{}@a.test/"])
def test_a_providers_token_is_replaced(form):
    for token in TOKENS:
        assert mask(form.format(token)) == form.format(MASK)


@pytest.mark.parametrize(
    "form, secret",
    [
        ("aws_secret_access_key = {}", noise(38) + "/+"),
        ('{{"SecretAccessKey": "{}"}}', noise(40)),
        ('os.environ["AWS_SECRET_ACCESS_KEY"] = "{}"', noise(40)),
        ("AccountName=a;AccountKey={};", noise(86) + "=="),
        ("https://hooks.slack.com/services/T01AB2CD3/B04EF5GH6/{}", noise(24)),
        ("postgres://app:{}@db.test:5432/main", "hunter2"),
        ("redis://:{}@[::1]:6379", "p%40ss"),
        ("mongodb+srv://jo:{}@db.test/?a=b@c", "p@ss:w0rd#$1"),
        ("smtp://jo@mail.test:{}@smtp.test", "Tr0ub4dor"),
        ("s3://id:{}@bucket/key", noise(12) + "/" + noise(12)),
        ('"amqp:\\/\\/jo:{}@queue"', "123456"),
        ('f"mysql://{{user}}:{}@{{host}}"', "hunter2"),
        ("(jdbc:mysql://db/main?user=jo&password={})", "hunter2"),
        ("jdbc:sqlserver://db;Password={};user=jo", "hunter2"),
    ],
)
def test_only_the_secret_part_of_a_setting_or_a_url_is_replaced(form, secret):
    assert mask(form.format(secret)) == form.format(MASK)


HARMLESS = [
    *(noise(size, "0123456789abcdef") for size in (32, 40, 64, 128)),
    "sha512-" + "".join(wrapped(64)),
    "data:image/png;base64," + "".join(wrapped(200_000, 10**6)),
    armour("CERTIFICATE", wrapped(600)),
    armour("PUBLIC KEY", wrapped(160)),
    armour(PRIVATE, ["..."]),
    armour(PRIVATE, ["X" * 64, "X" * 64]),
    armour(PRIVATE, ["<your key goes here>"]),
    armour(PRIVATE, ["MIIEvQIBADANBgkqhkiG9w0BAQEFAASC..."]),
    f'"-----BEGIN {PRIVATE}-----" + theEncodedKeyMaterialFromTheStoreOfThisUser + "-----END {PRIVATE}-----"',
    f'HEAD = "-----BEGIN {PRIVATE}-----"\nSUM = "{noise(64, "0123456789abcdef")}"',
    "AK" + "IAIOSFODNN7EXAMPLE",
    "gh" + "p_" + "x" * 36,
    "sk" + "-proj-put-the-key-of-the-project-here-before-running",
    "h" + "f_convertCheckpointToTransformerModel",
    "task-" + noise(40),
    "ASIAPACIFICREGIONONE",
    *("github://fsspec:filesystem_spec@/README.md", "github://dask:fastparquet@main/test-data"),
    *("http://localhost:8080/@jo", "http://a.test:80?to=jo@b.test", "https://a.test/x:y@z"),
    *("ssh://git@a.test:22/x", "docker://alpine:3.1@sha256:" + "0f" * 32, "f(a, b);password=c"),
    *(
        f"postgres://user:{password}@host/db"
        for password in (
            *("password", "YOUR_PASSWORD", "<secret>", "${DB_PASS}", "$PASS", "{pw}", "%s"),
            *("my_secret", "secret_access_key"),
            *(
                "{{ vault.pw }}",
                "%(pw)s",
                "#{pw}",
                "****",
                "$(cat pw)",
                "{quote(pw)}",
                '" + pw + "',
            ),
        )
    ),
]


def test_hashes_public_keys_placeholders_and_variables_stay():
    assert [text[:200] for text in HARMLESS if mask(text) != text] == []


def test_masked_files_still_parse_and_a_second_pass_changes_nothing():
    url = "postgres://app:{}@db.test/main"
    before = {"key": KEYS[0], "token": TOKENS[0], "url": url.format("hunter2"), "port": 1}
    after = {"key": lines_masked(KEYS[0]), "token": MASK, "url": url.format(MASK), "port": 1}

    def toml(values):
        return "\n".join(f"{name} = {json.dumps(value)}" for name, value in values.items())

    for write, read in [(repr, ast.literal_eval), (json.dumps, json.loads), (toml, tomllib.loads)]:
        masked = mask(write(before))
        assert read(masked) == after
        assert mask(masked) == masked
    masked = yaml.safe_load(mask(yaml.safe_dump(before)))
    assert masked == after


@pytest.mark.parametrize(
    "piece",
    [f"BEGIN {PRIVATE}-", "\\", "a://b:", "://", ";pwd=$a", "sk-ant-", "MC4CAQAwBQYDK2V ", "a:@"],
)
@pytest.mark.timeout(30)
def test_half_a_megabyte_of_near_misses_does_not_hang(piece):
    head = f"{TOKENS[0]} a://b:c@d -----BEGIN {PRIVATE}-----\n"
    assert mask(head + piece * (500_000 // len(piece))).startswith(f"{MASK} a://b:{MASK}@d")


def test_a_job_counts_each_kind_and_each_can_be_turned_off():
    texts = ["nothing", KEYS[0], f"use {TOKENS[0]}", "ftp://jo:hunter2@a.test", "also nothing"]
    data = run(texts, "mask_secrets")
    expected = [texts[0], lines_masked(KEYS[0]), f"use {MASK}", f"ftp://jo:{MASK}@a.test", texts[4]]
    assert stored(data) == expected
    assert notes(data) == {
        f"mask_secrets.{kind}": 1 for kind in ("private_key", "token", "password")
    }
    assert mask(" ".join(texts[2:4]), token=False, password="x") == f"{texts[2]} ftp://jo:x@a.test"


def test_a_chats_messages_and_tool_calls_are_masked():
    def chat(key, token):
        call = {"type": "function", "function": {"name": "put", "arguments": json.dumps([key])}}
        answer = {"role": "assistant", "content": "Done.", "tool_calls": [call]}
        return [{"role": "user", "content": f"Use {token}"}, answer]

    file = write_jsonl("in.jsonl", [{"messages": chat(KEYS[0], TOKENS[0])}])
    data = build(file, source={"messages": "messages"}, tokenizer=None, steps=["mask_secrets"])
    [document] = data["train"].documents
    written = str(document.messages)
    assert written.count(MASK) == 1 + lines_masked(KEYS[0]).count(MASK)
    assert TOKENS[0] not in written


def test_the_work_folders_samples_are_masked_though_the_step_never_saw_them():
    in_json = json.dumps({"key": KEYS[0]})
    dropped = [f"drop {in_json} {TOKENS[0]}", "drop " + "a " * 1800 + KEYS[0]]
    file = write_jsonl("in.jsonl", [*dropped, *(f"kept {n}" for n in range(200))])
    with open(file, "a") as out:
        print(in_json[:-2], file=out)
    build(file, steps=[{"use": "regex", "drop": "^drop"}, "mask_secrets"], on_error="skip")
    written = "".join(file.read_text() for file in Path("out.work").glob("*.jsonl"))
    assert written.count(MASK) > len(KEYS[0].splitlines())
    assert [each for each in [TOKENS[0], *KEYS[0].splitlines()[1:-2]] if each[:24] in written] == []
