import multiprocessing
import unicodedata

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat
from support.text_data import SMALL, render_text, write_lines, write_lmdb

import grcnn
from grcnn.datasets.text_layouts import read_text_source
from grcnn.read.decoding.grammar_files import read_lexicons

CHINESE = "".join(map(chr, range(0x4E00, 0x4E00 + 3600)))
LABELS = ["007", "NA", "null", "1,50", "new york", '"', "Café", "سلام", "<script>", "$x^$"]


def read_labels(source):
    return {name: samples.labels for name, samples in read_text_source(source).items()}


def test_labels_stay_text_and_define_the_alphabet(tmp_path):
    texts = [unicodedata.normalize("NFD", label) for label in LABELS] + [
        CHINESE[i : i + 120] for i in range(0, 3600, 120)
    ]
    data = write_lines(tmp_path / "data", ["x"] * len(texts))
    (data / "gt.txt").write_text("".join(f"{number}.png\t{text}\n" for number, text in enumerate(texts)), "utf-8")
    assert read_labels(data)["all"][: len(LABELS)] == LABELS
    run = grcnn.train("crnn_tiny", data, tmp_path / "run", epochs=1, settings=SMALL)
    assert set(grcnn.load(run).labels) == set("".join(LABELS) + CHINESE)


def test_icdar_quoting_is_parsed(tmp_path):
    write_lines(tmp_path, ["a"] * 4)
    lines = ['0.png, "Exit"', '1.png, "1,50"', '2.png, "\\"hi\\""', '3.png, "5""']
    (tmp_path / "gt.txt").write_bytes("\ufeff".encode() + "\r\n".join(lines).encode())
    assert read_labels(tmp_path) == {"all": ["Exit", "1,50", '"hi"', '5"']}


def test_synth90k_labels_come_from_file_names(tmp_path):
    (tmp_path / "1/2").mkdir(parents=True)
    render_text("Dog").save(tmp_path / "1/2/7_Dog_1.jpg")
    (tmp_path / "lexicon.txt").write_text("cat\ndog\n")
    for name in ("annotation", "annotation_train", "annotation_val"):
        (tmp_path / f"{name}.txt").write_text("./1/2/7_Dog_1.jpg 1\n")
    assert read_labels(tmp_path) == {"train": ["Dog"], "val": ["Dog"]}
    assert read_text_source(tmp_path / "annotation_val.txt")["all"].images[0].decode().size == render_text("Dog").size
    (tmp_path / "annotation_val.txt").write_text("\n./1/2/7_Dog_1.jpg 2\n")
    with pytest.raises(grcnn.InputError, match=r"annotation_val\.txt, line 2"):
        read_labels(tmp_path)


def test_synthtext_words_are_cropped_by_their_bounds(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (40, 60), dtype=np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    one, other = np.array([[2, 20, 21, 3], [5, 4, 14, 15]], "f"), np.array([[30, 70, 70, 30], [-3, -3, 9, 9]], "f")
    cells = {name: np.empty((1, 2), object) for name in ("imnames", "wordBB", "txt")}
    for index, (boxes, texts) in enumerate([(np.dstack([one, other, one]), ["It is\n", "on"]), (one, ["One"])]):
        cells["imnames"][0, index], cells["wordBB"][0, index], cells["txt"][0, index] = "a.png", boxes, np.array(texts)
    savemat(tmp_path / "gt.mat", cells)
    samples = read_text_source(tmp_path)["all"]
    assert samples.labels == ["It", "is", "on", "One"]
    assert np.array_equal(samples.images[3].decode(), pixels[4:15, 2:21])
    assert np.array_equal(samples.images[1].decode(), pixels[:9, 30:])


def test_lmdb_splits_decode_in_a_spawned_worker(tmp_path):
    write_lmdb(tmp_path / "training/MJ", ["ab", "Café"])
    write_lmdb(tmp_path / "training/ST", ["c"])
    write_lmdb(tmp_path / "validation", ["d"])
    assert read_labels(tmp_path) == {"train": ["ab", "Café", "c"], "val": ["d"]}
    image = read_text_source(tmp_path)["train"].images[1]
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert np.array_equal(pool.apply(image.decode), render_text("Café"))


def test_lmdb_streams_through_a_forked_worker(tmp_path):
    data = write_lmdb(tmp_path / "data", ["ab", "ba"] * 5)
    streamed = SMALL | {"memory_mb": 0, "workers": 1}
    runs = [
        grcnn.train("crnn_tiny", data, tmp_path / str(n), epochs=1, settings=s) for n, s in enumerate((SMALL, streamed))
    ]
    assert runs[0].history[0]["loss"] == runs[1].history[0]["loss"]


@pytest.mark.parametrize("byte_count", [0, 100, 8192])
def test_truncated_lmdb_is_an_error(byte_count, tmp_path):
    file = write_lmdb(tmp_path / "set", ["abc"] * 50) / "data.mdb"
    file.write_bytes(file.read_bytes()[:byte_count])
    with pytest.raises(grcnn.InputError, match="again"):
        read_labels(file.parent)


@pytest.mark.parametrize(
    "text", ["a,b c\nd,e\n", "\ufeffa;b c\r\n\r\nd;e;\r\n", "a\tb c\nd\te", "sep=;\na;b c\nd;e\n;\n", 'a, "b c"\nd, e']
)
def test_lexicon_list_variants_give_the_same_words(text, tmp_path):
    (tmp_path / "each.txt").write_text(text, "utf-8", newline="")
    assert read_lexicons(tmp_path / "each.txt") == [["a", "b c"], ["d", "e"]]


def test_lexicon_lists_keep_commas_and_report_open_quotes(tmp_path):
    for delimiter in "\t;":
        (tmp_path / "each.txt").write_text(f"1,000{delimiter}2,50\n3,000,000{delimiter}4\n")
        assert read_lexicons(tmp_path / "each.txt") == [["1,000", "2,50"], ["3,000,000", "4"]]
    (tmp_path / "each.txt").write_text('a,b\n\n"c,d\n')
    with pytest.raises(grcnn.InputError, match="line 3"):
        read_lexicons(tmp_path / "each.txt")
