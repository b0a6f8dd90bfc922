import re

import numpy as np
import pytest
from support import ROOT

from tokenloom.usercode.code import code_of
from tokenloom.usercode.modules import user_imports

with user_imports():
    normalise, variants = (
        code_of(f"{ROOT}/udfs/dialogue/text.py:{name}").load() for name in ("normalise", "variants")
    )


def normalised(text, language="en", seed=0):
    return normalise(text, language, np.random.default_rng(seed))


def varied(text, spontaneous=True, is_test=False, seed=0, language="en", **counts):
    made = variants(text, language, spontaneous, is_test, np.random.default_rng(seed), **counts)
    return [document.text for document in made]


@pytest.mark.parametrize(
    ("text", "language", "expected"),
    [
        ("[speaker001:] a\n[speaker012:] b", "en", "[Speaker 1:] a\n[Speaker 12:] b"),
        ("[speaker001:] a", "fr", "[Intervenant 1:] a"),
        ("[speaker001:] a", "fr-CA", "[Intervenant 1:] a"),
        ("[marie dupont:] a", "fr", "[Marie Dupont:] a"),
        ("[jean-éric d'arc:] a", "fr", "[Jean-Éric D'Arc:] a"),
        ("[JR EWING:] a\n[j.r. McCoy:] b", "en", "[JR Ewing:] a\n[J.R. McCoy:] b"),
        ("[al:] [NOISE] so[LAUGHTER]then [a sigh], no", "en", "[Al:] so then, no"),
        ("[al:] a\n[bo:] [NOISE] 12...\n[al:] b\n[bo:] 日", "en", "[Al:] a b\n[Bo:] 日"),
        ("[al:]a \t b\u00a0 c\nand on", "en", "[Al:] a b c and on"),
    ],
)
def test_tags_notes_empty_turns_and_spaces_are_normalised(text, language, expected):
    assert normalised(text, language).text == expected


def test_pii_becomes_a_first_name_that_the_seed_chooses():
    made = [normalised("[al:] [PII]", seed=seed).text for seed in (0, 0, 1, 2)]
    assert all(re.fullmatch(r"\[Al:\] [A-Z][a-z]+", text) for text in made)
    assert made[0] == made[1]
    assert len(set(made)) > 1


def test_what_cannot_be_normalised_is_counted():
    assert normalised("[al:] [NOISE] ?").drop == "no_letters"
    assert normalised("A title\n[al:] a").drop == "no_tag"
    assert normalised("[speaker001:] ja", "de").notes == ["english_names"]


def test_two_named_speakers_have_every_combination_once():
    text = "[Al:] Don't, Bo: it's 3.5%!\n[Bo:] «Peut-être» - no…\n[Al:] OK"
    speeches = [
        ("Don't, Bo: it's 3.5%!", "«Peut-être» - no…", "OK"),
        ("don't, bo: it's 3.5%!", "«peut-être» - no…", "ok"),
        ("Don't Bo it's 3.5%", "Peut-être no", "OK"),
        ("don't bo it's 3.5%", "peut-être no", "ok"),
    ]
    tags = [("[Al:]", "[Bo:]"), ("[Speaker 1:]", "[Speaker 2:]"), ("-", "-")]
    expected = [f"{a} {x}\n{b} {y}\n{a} {z}" for a, b in tags for x, y, z in speeches]
    made = varied(text, of_spontaneous=99)
    assert (made[0], sorted(made)) == (text, sorted(expected))
    assert [len(varied(text, *kind)) for kind in ([True], [False], [True, True])] == [9, 2, 1]
    assert varied(text) == varied(text) != varied(text, seed=1)


def test_one_speaker_may_lose_the_tag_and_three_keep_theirs():
    assert sorted(varied("[Al:] so")) == ["[Al:] so", "[Speaker 1:] so", "so"]
    assert varied("[Al:] a\n[Intervenant 7:] b\n[Cy:] c", language="fr").count(
        "[Intervenant 1:] a\n[Intervenant 2:] b\n[Intervenant 3:] c"
    )
    assert len(varied("[Al:] a\n[Bo:] b\n[Cy:] c")) == 2


@pytest.mark.parametrize("speakers", [3, 40, 100])
def test_anonymous_speakers_get_names_of_their_own_throughout(speakers):
    tags = [*(f"Speaker {n + 1}" for n in range(speakers)), "Alice"] * 2
    for seed in range(5):
        made = varied("\n".join(f"[{tag}:] a" for tag in tags), seed=seed)
        [named] = [re.findall(r"\[(.*):\]", text) for text in made if "Speaker" not in text]
        assert named == named[: speakers + 1] * 2
        assert (len(set(named)), named[-1]) == (speakers + 1, "Alice")
