import pytest
from hypothesis import given
from hypothesis import strategies as st

from tokenloom.storage.roots import Roots, is_rooted, split_root

folders = st.lists(st.sampled_from("abc"), max_size=3).map(
    lambda parts: "".join(f"{p}/" for p in parts)
)
starts = st.sampled_from(["", "/", "s3://bucket/"])


@given(
    st.sets(st.builds("{}{}x.jsonl".format, starts, folders)),
    st.lists(st.builds("/{}".format, folders)),
)
def test_hidden_names_have_no_root_and_stay_distinct(names, given):
    roots = Roots.of([folder.rstrip("/") for folder in given if folder != "/"], sorted(names))
    hidden = {roots.hide(name) for name in names}
    assert len(hidden) == len(names)
    assert not any(map(is_rooted, hidden))
    assert all(name.endswith("x.jsonl") for name in hidden)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/srv/corpus/2024-*/a.jsonl", ("/srv/corpus", "2024-*/a.jsonl")),
        ("/srv/corpus/a.jsonl", ("/srv/corpus", "a.jsonl")),
        ("/usr/bin", ("/usr/bin", "")),
        ("s3://my.bucket", ("s3://my.bucket", "")),
        ("s3://bucket/corpus/", ("s3://bucket/corpus", "")),
        ("https://me:word@example.com/a/b.gz?sig=1", ("https://example.com/a", "b.gz")),
    ],
)
def test_a_root_is_the_folder_that_a_path_starts_from(path, expected):
    assert split_root(path) == expected
