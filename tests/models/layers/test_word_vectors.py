import gzip
import pickle
import struct

import numpy as np
import pytest

from benchmark.errors import ModelError
from benchmark.models.layers.word_vectors import read_vectors

# The bytes of the first two numbers include a space and a newline.
VECTORS = {"the": [struct.unpack("<f", b" \n ?")[0], 0.5, -1.0], "café": [1.5, 2.0, 0.25], "1990": [3.0, -4.0, 0.0]}
GLOVE = "".join(f"{word} {' '.join(map(repr, vector))}\n" for word, vector in VECTORS.items())
WORD2VEC = f"3 3\n{GLOVE}"


def binary(separator=b"", vectors=VECTORS):
    records = (word.encode() + b" " + struct.pack("<3f", *vector) + separator for word, vector in vectors.items())
    return b"%d 3\n" % len(vectors) + b"".join(records)


FORMS = {
    "glove": GLOVE.encode(),
    "word2vec": WORD2VEC.encode(),
    "binary": binary(),
    "binary with newlines": binary(b"\n"),
    "bom and crlf": WORD2VEC.replace("\n", "\r\n").encode("utf-8-sig"),
    "bom on a word": GLOVE.encode("utf-8-sig"),
    "carriage returns": WORD2VEC.replace("\n", "\r").encode(),
    "tabs": GLOVE.replace(" ", "\t").encode(),
    "blank lines and trailing spaces": ("\n" + WORD2VEC.replace("\n", " \n\n")).encode(),
    "no last newline": GLOVE.rstrip().encode(),
    "utf-16": WORD2VEC.encode("utf-16"),
    "windows-1252": WORD2VEC.encode("cp1252"),
}


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "vectors"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_vectors(saved, form, pack):
    path = saved(pack(FORMS[form]))
    vectors, found = read_vectors(path, ["1990", "absent", "café", "the"])
    assert read_vectors(path, [])[0].shape == (0, 3)
    assert vectors.dtype == np.float32
    assert vectors.tolist() == [VECTORS["1990"], [0, 0, 0], VECTORS["café"], VECTORS["the"]]
    assert found.tolist() == [True, False, True, True]


def test_exact_spelling_wins_over_case_and_the_first_vector_over_later_ones(saved):
    path = saved("Apple 1 1\napple 2 2\napple 3 3\nPARIS 4 4\nParis 5 5\n")
    vectors, _ = read_vectors(path, ["apple", "Apple", "APPLE", "paris", "apple"])
    assert vectors[:, 0].tolist() == [2, 1, 1, 4, 2]


def test_words_may_hold_spaces(saved):
    path = saved("route 66 1.0 1.5\n. . . 2.0 2.5\na\u00a0b 3.0 3.5\nroute 4.0 4.5\n")
    vectors, _ = read_vectors(path, ["route 66", ". . .", "a\u00a0b", "route"])
    assert vectors.tolist() == [[1, 1.5], [2, 2.5], [3, 3.5], [4, 4.5]]


def test_a_binary_file_longer_than_one_read_is_read_to_its_end(saved):
    many = {f"w{number}": [number, 0.1, -number] for number in range(30_000)}
    vectors, _ = read_vectors(saved(binary(b"\n", many)), list(many))
    np.testing.assert_array_equal(vectors, np.array(list(many.values()), np.float32))


BAD_FILES = {
    "is empty": "\n",
    "line 4: expected a word and 3 numbers, but found 2": GLOVE + "cut 1.0 2.0\n",
    "line 4: expected a word and 3 numbers, but found 4": GLOVE + "long 0.5 1.0 2.0 3.0\n",
    "line 2: expected a word and 4 numbers, but found 3": "3 4\n" + GLOVE,
    "line 2: .* holds '1,5', which is no number": GLOVE.replace("1.5", "1,5"),
    "line 2: .* not finite": GLOVE.replace("1.5", "nan"),
    "line 3: .* not finite": GLOVE.replace("3.0", "1e39"),
    "promises 4 vectors, but the file holds 3": "4 3\n" + GLOVE,
    "line 1: expected a word and numbers": "<html>Not found</html>",
    "vector 3: the file ends": binary()[:-2],
    "damaged or incomplete": gzip.compress(GLOVE.encode())[:-12],
    "Give word2vec text": b"PK\x03\x04 and so on",
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_file_is_named_with_its_fault(saved, message):
    with pytest.raises(ModelError, match=message):
        read_vectors(saved(BAD_FILES[message]), list(VECTORS))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ModelError, match=r"absent\.txt.*Check the path"):
        read_vectors(tmp_path / "absent.txt", [])


def test_a_pickle_is_refused(saved):
    with pytest.raises(ModelError, match=r"Export a gensim model with save_word2vec_format"):
        read_vectors(saved(pickle.dumps(VECTORS)), ["the"])


@pytest.mark.parametrize(
    ("name", "width", "first"),
    [("glove.6B.50d.subset.txt.gz", 50, 0.418), ("word2vec-10d.txt", 10, -0.561106), ("word2vec-10d.bin", 10, 0.42145)],
)
def test_real_files(corpora, name, width, first):
    vectors, found = read_vectors(corpora / "word-vectors" / name, ["the", "The", "no such word"])
    assert vectors.shape == (3, width)
    assert found.tolist() == [True, True, False]
    assert vectors[0, 0] == vectors[1, 0] == pytest.approx(first, abs=1e-5)
