"""Tells HTML from text, also from text that quotes some HTML."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

_MARKUP = r"(?is)<script\b.*?</script>|<style\b.*?</style>|<!--.*?-->|</?[a-z!][^<>]*>"
_DENSITY = 0.4
"""The share of a text's bytes that makes it HTML if they are markup."""
_WHOLE_PAGE = "(?is)" + "|".join(
    [
        r"^\s*(<\?xml.*?>\s*|<!--.*?-->\s*|<meta[^>]*>\s*)*<(!doctype html|html|head|body)[^>]*>\s*<",
        r"^\s*<(!doctype|html|head|body|meta|div|p|article|section|h1)[\s>].*</\w+>\s*$",
        r"^[^<]{0,100}<(!doctype html|html).*</html>\s*$",
    ]
)
"""A page with long paragraphs has little markup, but begins or ends with it."""


def are_html(texts: pa.Array) -> NDArray[np.bool_]:
    sizes = np.asarray(pc.binary_length(texts))
    plain = np.asarray(pc.binary_length(pc.replace_substring_regex(texts, _MARKUP, "")))
    is_dense = sizes - plain > _DENSITY * sizes
    return is_dense | np.asarray(pc.match_substring_regex(texts, _WHOLE_PAGE))
