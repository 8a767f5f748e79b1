import hmac

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hyperlocal_spark.errors import InputError
from hyperlocal_spark.identity.keys import Key, load_key


@given(st.binary(min_size=1, max_size=200), st.lists(st.binary(max_size=200), max_size=5))
def test_keys_are_the_first_eight_bytes_of_hmac_sha256(secret, texts):
    expected = [int.from_bytes(hmac.digest(secret, text, "sha256")[:8], signed=True) for text in texts]
    assert Key(secret).of_texts(texts).tolist() == expected


def test_a_pair_depends_on_both_numbers_their_order_and_the_secret(key):
    hashes = [*key.of_pairs([1, 1, 2], [2, 3, 1]), *Key(b"another").of_pairs([1], [2])]
    assert len(set(hashes)) == 4


def test_the_secret_is_not_shown():
    assert "hunter2" not in repr(Key(b"hunter2"))


def test_a_key_file_loses_its_final_line_break(tmp_path):
    (tmp_path / "key").write_text("hunter2\n")
    assert load_key(str(tmp_path / "key")) == Key(b"hunter2")


def test_a_secret_given_as_the_file_name_is_not_echoed():
    with pytest.raises(InputError) as refusal:
        load_key("hunter2")
    assert "hunter2" not in str(refusal.value)
