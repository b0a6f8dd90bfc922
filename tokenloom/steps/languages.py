"""Languages: the codes that name them, and the rules for their words and sentences.

English is cut at white space. Punctuation and symbols at either end of a piece are words of their own,
except the full stop of an initial or a title. Inside a piece without `@` or `//`, an ellipsis, a double
hyphen and a separator such as the `/` of `and/or` are words too, and an apostrophe starts a word. A
sentence ends with its line, or at a full stop, a question mark or an exclamation mark.
"""

import functools
import re
import unicodedata
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import pyarrow as pa

from tokenloom.errors import needs_extra
from tokenloom.kernels.counting import SENTENCE_ENDS

if TYPE_CHECKING:
    from tokenloom.kernels.words import Words

_NAME = re.compile(r"([a-z]{2,3})(?:_([A-Z][a-z]{3}))?")
_PAIRS = """
    af afr  am amh  an arg  ar arb  as asm  av ava  az azj  ba bak  be bel  bg bul  bh bho  bn ben
    bo bod  br bre  bs bos  ca cat  ce che  co cos  cs ces  cv chv  cy cym  da dan  de deu  dv div
    el ell  en eng  eo epo  es spa  et ekk  eu eus  fa fas  fi fin  fo fao  fr fra  fy fry  ga gle
    gd gla  gl glg  gn gug  gu guj  gv glv  ha hau  he heb  hi hin  hr hrv  ht hat  hu hun  hy hye
    ia ina  id ind  ie ile  ig ibo  io ido  is isl  it ita  ja jpn  jv jav  ka kat  kk kaz  km khm
    kn kan  ko kor  ku kmr  kv kpv  kw cor  ky kir  la lat  lb ltz  li lim  lo lao  lt lit  lv lvs
    mg plt  mi mri  mk mkd  ml mal  mn khk  mr mar  ms zsm  mt mlt  my mya  nb nob  ne npi  nl nld
    nn nno  no nob  oc oci  or ory  os oss  pa pan  pl pol  ps pbt  pt por  qu quy  rm roh  ro ron
    ru rus  rw kin  sa san  sc srd  sd snd  sh bos  si sin  sk slk  sl slv  sn sna  so som  sq als
    sr srp  su sun  sv swe  sw swh  ta tam  te tel  tg tgk  th tha  ti tir  tk tuk  tl fil  tr tur
    tt tat  ug uig  uk ukr  ur urd  uz uzn  vi vie  vo vol  wa wln  xh xho  yi ydd  yo yor  zh cmn
    zu zul  als gsw  zho cmn
""".split()  # noqa: SIM905
_CODES = dict(zip(_PAIRS[::2], _PAIRS[1::2], strict=True))
"""From the codes of Wikipedia, which lid.176 gives, to those of ISO 639-3 that FineWeb-2 uses.

Where the first stands for a group, the second is its standard or largest member. `als` is Alemannic
in the first and Albanian in the second, whose names always have a script.
"""
_UNSPACED_SCRIPTS = {"Hani", "Hans", "Hant", "Jpan", "Thai", "Laoo", "Khmr", "Mymr", "Tibt"}
_UNSPACED = {"cmn", "yue", "wuu", "lzh", "jpn", "tha", "lao", "khm", "mya", "bod", "dzo"}
_INDIC = {"asm", "ben", "guj", "hin", "kan", "mal", "mar", "npi", "ory", "pan", "san", "tam", "tel"}
_ELIDING = {"fra", "ita", "cat", "oci", "cos", "lij"}
_COMPOUNDING = {"deu", "nld", "dan", "nob", "nno", "swe", "fin", "hun", "ltz", "ell"}
_COMPOUNDING |= {"spa", "por", "ron", "cat", "fra"}
_ARABIC = {"arb", "fas", "urd"}
_QUOTES = '"“”„«»'
_RESPELLINGS = {
    ("Tibt", "bod", "dzo"): [("[་༌]", " ")],
    ("Ethi", "amh", "tir"): [("፡፡", "።"), ("፡", " ")],
    ("Armn", "hye", "hyw"): [(r"(\p{Armenian}\pP?):", r"\1։")],
    ("Deva", "Guru", "Beng", "Orya", *_INDIC): [(r"(?m)([\pL\pM] ?)\|$", r"\1।")],
    ("san",): [(r"(\p{Devanagari}):", r"\1ः")],
    ("mlt",): [(r"(\pL)[-‐‑](\pL)", r"\1 \2")],
}
"""By script or language: the marks that separate words, and those typed for its full stop."""
_JOINED_BY_ICU = {"cmn": r"[._][A-Za-z]", "jpn": r"[._]"}
"""What ICU leaves inside a name or a number, and the segmenters of FineWeb-2 do not."""
_KOREAN_ENDINGS = "에서|으로|[의이는에을은를가로와과도다고한인]"
"""Particles and verb endings, which FineWeb-2's thresholds and stop words count as words."""


@dataclass(frozen=True)
class LanguageRules:
    """How one language, in one script, is cut into words and sentences."""

    code: str = "eng"
    """In ISO 639-3."""
    script: str | None = None
    """In ISO 15924, if it is known."""

    @classmethod
    def named(cls, name: str) -> Self | None:
        """The language that `de`, `deu` or `deu_Latn` names, or None if that is no language's code."""
        match = _NAME.fullmatch(name)
        if not match:
            return None
        code, script = match.groups()
        code = code if script and len(code) == 3 else _CODES.get(code, code)
        return cls(code, script) if len(code) == 3 else None

    @property
    def name(self) -> str:
        return f"{self.code}_{self.script}" if self.script else self.code

    @property
    def is_english(self) -> bool:
        return self.code == "eng"

    @property
    def is_unspaced(self) -> bool:
        """Whether the language has no spaces between words, so that a dictionary must find them."""
        return self.script in _UNSPACED_SCRIPTS if self.script else self.code in _UNSPACED

    @property
    def libraries(self) -> tuple[str, ...]:
        """The libraries whose versions the language's rules depend on."""
        if self.is_english:
            return ()
        return ("regex", "icu4py") if self.is_unspaced else ("regex",)

    @property
    def sentence_ends(self) -> str:
        return SENTENCE_ENDS if self.is_english else sentence_ends()

    def plain(self, text: pa.LargeStringArray) -> pa.LargeStringArray:
        """The texts in one spelling, for rules to measure.

        Accents are composed. Quotation marks, invisible characters, blank lines and spaces at the end
        of a line are gone. Spaces separate words, and sentences end in the language's own full stop.
        """
        import pyarrow.compute as pc

        composed = (unicodedata.normalize("NFC", each) for each in text.to_pylist())
        text = pa.array(composed, pa.large_string(), size=len(text))
        respellings = [(r"\x{200b}", " "), (rf"[\p{{Cf}}{_QUOTES}]", ""), (r"[\s\pZ]+\n", "\n")]
        for names, own in _RESPELLINGS.items():
            if self.code in names or self.script in names:
                respellings += own
        for pattern, replacement in respellings:
            text = pc.replace_substring_regex(text, pattern, replacement)
        return text

    def plain_words(self, words: list[str]) -> list[str]:
        """Each word as it would stand in a `plain` text."""
        return [each.strip() for each in self.plain(pa.array(words, pa.large_string())).to_pylist()]

    def spaced(self, text: pa.LargeStringArray) -> pa.LargeStringArray:
        """The texts with white space between all their words."""
        if not self.is_unspaced:
            return text
        needs_extra("language", "icu4py", f"To find the words of {self.code}")
        from icu4py.breakers import WordBreaker

        spaced = (" ".join(WordBreaker(each, "und")) for each in text.to_pylist())
        return pa.array(spaced, pa.large_string(), size=len(text))

    def words(self, text: pa.LargeStringArray) -> "Words":
        import pyarrow.compute as pc

        from tokenloom.kernels import words

        if self.is_english:
            return words.words_of(text)
        style = 0 if self.code in _COMPOUNDING else words.HYPHENS
        if self.code in _ELIDING:
            style |= words.ELISIONS
        if self.code in _ARABIC:
            style |= words.LATIN_STOPS
        if self.code in _JOINED_BY_ICU:
            text = pc.replace_substring_regex(text, _JOINED_BY_ICU[self.code], r" \0")
        elif self.code in _INDIC and self.script != "Latn":
            style |= words.EVERY_SIGN
        elif self.code not in ("kor", "vie"):
            style |= words.PATHS
        if self.code == "kor":
            text = pc.replace_substring_regex(
                text, rf"([\pL\pN])({_KOREAN_ENDINGS})([\s\pP]|$)", r"\1 \2\3"
            )
        return words.words_of(self.spaced(text), style)


@functools.cache
def sentence_ends() -> str:
    """The marks that end a sentence in any script: Unicode's `Sentence_Terminal`."""
    import regex

    characters = "".join(map(chr, range(0x20000)))
    return "".join(regex.findall(r"[\p{Sentence_Terminal}។៕]", characters))
