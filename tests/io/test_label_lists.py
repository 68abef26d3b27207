import csv
import unicodedata

import pytest

import grcnn
from grcnn.datasets.class_layouts import read_class_layout
from grcnn.io.annotations.label_lists import is_label_list, read_label_list

CLEAN = [("img/a.png", "cat"), ("img/b c.jpg", "new york")]
LABELS = [
    "007",
    "NA",
    "null",
    "1,50",
    "new york",
    '"',
    "Café",
    "سلام",
    "=1+1",
    "a;b",
    "#1",
    "".join(map(chr, range(0x4E00, 0x4E00 + 3600))),
]


@pytest.fixture
def parse_list(tmp_path):
    (tmp_path / "img").mkdir()
    for name, _ in CLEAN:
        (tmp_path / name).touch()

    def read_text(text, encoding="utf-8"):
        (tmp_path / "list.csv").write_bytes(text.encode(encoding))
        entries = read_label_list(tmp_path / "list.csv")
        return [(entry.path.relative_to(tmp_path).as_posix(), entry.label) for entry in entries]

    return read_text


@pytest.mark.parametrize(
    "text",
    [
        "img/a.png\tcat\nimg/b c.jpg\tnew york\n",
        "img/a.png,cat\nimg/b c.jpg,new york",
        "img/a.png;cat\rimg/b c.jpg;new york\r",
        "img/a.png cat\nimg/b c.jpg   new york \n",
        '"img/a.png" "cat"\n"img/b c.jpg" "new york"\n',
        'img/a.png, "cat"\nimg/b c.jpg, "new york"\n',
        "img/a.png , cat\nimg/b c.jpg , new york\n",
        "\ufefffile,label\r\n\r\nimg\\a.png,cat\r\n,\r\nimg\\b c.jpg,new york\r\n\r\n",
        "My pets, 2024;;\n\nBild;Klasse;\nimg/a.png;cat;\nimg/b c.jpg;new york;\n",
        "0,1\nimg/a.png,cat\nimg/b c.jpg,new york\n",
        "label,path\ncat,img/a.png\nnew york,img/b c.jpg\n",
        ",path,width,Label\n0,img/a.png,3,cat\n1,img/b c.jpg,4,new york\n",
        "Labels for the .png files\nimg/a.png,cat\nimg/b c.jpg,new york",
        "Labels for the .png files\nimg/a.png\tcat\n# more\nimg/b c.jpg\tnew york",
    ],
)
def test_list_variants_give_the_clean_entries(parse_list, text):
    assert parse_list(text) == CLEAN


@pytest.mark.parametrize("delimiter", ",;\t")
def test_labels_stay_text(parse_list, tmp_path, delimiter):
    with (tmp_path / "written").open("w", newline="", encoding="utf-8") as file:
        rows = [("img/a.png", unicodedata.normalize("NFD", label)) for label in LABELS]
        csv.writer(file, delimiter=delimiter).writerows(rows)
    assert [label for _, label in parse_list((tmp_path / "written").read_text("utf-8"))] == LABELS


@pytest.mark.parametrize("delimiter", " \t")
def test_space_and_tab_delimited_labels_need_no_quotes(parse_list, delimiter):
    assert [label for _, label in parse_list("".join(f"img/a.png{delimiter}{label}\n" for label in LABELS))] == LABELS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("img/a.png,cat\nimg/a.png,1,50\n", "line 2: too many fields"),
        ("img/a.png,1,50\n", "line 1: several fields"),
        ("img/a.png,cat\nimg/a.png,\n", "line 2: img/a.png has no label"),
        ("img/a.png,cat\n\nimg/z.png,dog\n", "line 3: there is no img/z.png"),
        ('img/a.png,cat\nimg/a.png,"dog\nimg/a.png,cat', "line 2: unbalanced quotes"),
        ("img/a.png,cat\nimg/a,dog\n", "line 2: 'img/a' is not an image"),
        ("img/a.pgn,dog\nimg/a.png,cat\n", "line 1: 'img/a.pgn' is not an image"),
        ("img/a.pgn dog\nimg/a.png cat\n", "line 1: 'img/a.pgn' is not an image"),
        ("file,label\na,cat\nimg/a.png,cat\n", "line 2: 'a' is not an image"),
        ("file,label,split\nimg/a.png,cat,train\nimg/a.png,cat,\n", "line 3: the split column 'split'"),
        ("file,label,split\nimg/a.png,cat,other\nimg/a.png,cat,test\n", "line 2: the split column 'split'"),
        ('img/a.png,"two\nlines"\n', "line 1: .* on one line"),
        ("file,split\nimg/a.png,train\n", "line 2: img/a.png has no label"),
        ("img/a.png,cat\nimg/a.png,cat\0\n", "line 2: not UTF-8"),
        ("", "no line names an image"),
    ],
)
def test_errors_name_their_line(parse_list, text, message):
    with pytest.raises(grcnn.InputError, match=message):
        parse_list(text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
def test_ambiguous_encodings_are_rejected(parse_list, encoding, tmp_path):
    with pytest.raises(grcnn.InputError, match="save the file as UTF-8"):
        parse_list("img/a.png,café\n", encoding)
    assert is_label_list(tmp_path / "list.csv")


def test_unusable_list_is_reported_rather_than_skipped(tmp_path):
    (tmp_path / "images").mkdir()
    (tmp_path / "images" / "a.png").touch()
    (list_path := tmp_path / "labels.csv").write_text("id,label\na,cat\n")
    with pytest.raises(grcnn.InputError, match=r"labels\.csv: no line names an image"):
        read_class_layout(tmp_path)
    list_path.unlink()
    list_path.symlink_to("gone")
    with pytest.raises(grcnn.InputError, match=r"labels\.csv: No such file"):
        read_class_layout(tmp_path)


def read_entries(directory, text, **options):
    for name in "abc":
        (directory / f"{name}.png").touch()
    (directory / "list.csv").write_text(text, "utf-8")
    return [(entry.label, entry.split) for entry in read_label_list(directory / "list.csv", **options)]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_with_a_bom_is_read(parse_list, encoding, tmp_path):
    assert parse_list("\ufeffimg/a.png\tcat\r\nimg/b c.jpg\tnew york\r\n", encoding) == CLEAN
    assert is_label_list(tmp_path / "list.csv")


@pytest.mark.parametrize(
    ("text", "expected_split"),
    [
        ("path,label,phase\na.png,big cat,train\nb.png,dog,test", "test"),
        ("path,label,Usage\na.png,big cat,Training\nb.png,dog,PrivateTest", "test"),
        ("path;Teilmenge;Klasse\na.png;train;big cat\nb.png;dev;dog", "val"),
        ("a.png,big cat,train\nb.png,dog,valid", "val"),
        ("path,label,is_valid\na.png,big cat,False\nb.png,dog,True", "val"),
        ("path,kind,is_training_image\na.png,big cat,1\nb.png,dog,0", "test"),
        ("path,label,is_val,is_test\na.png,big cat,0,0\nb.png,dog,0,1", "test"),
        ("path,label,holdout\na.png,big cat,no\nb.png,dog,yes", "val"),
        ("path,label,is_valid\na.png,big cat,N\nb.png,dog,Y", "val"),
        ("path,label,group\na.png,big cat,train\nb.png,dog,hold-out", "val"),
        ("path label split\na.png big cat train\nb.png dog test", "test"),
        ("path phase label\na.png train big cat\nb.png test dog", "test"),
        ("a.png\tbig cat train\nb.png\tdog test", "test"),
        ("a.png big cat train\nb.png dog val", "val"),
        ("file,big cat,dog,split\na.png,1,0,train\nb.png,0,1,test", "test"),
    ],
)
def test_split_column_is_detected(text, expected_split, tmp_path):
    assert read_entries(tmp_path, text) == [("big cat", "train"), ("dog", expected_split)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,label,split\na.png,cat,0\nb.png,dog,2", "line 2: the split column 'split' .* got '0'"),
        ("path,label,phase\na.png,cat,fit\nb.png,dog,final", "the split column 'phase'"),
        ("path label partition\na.png cat 0\nb.png dog 1", "the split column 'partition'"),
        ("path,label,is_valid\na.png,cat,0\nb.png,dog,", "line 3: the split column 'is_valid'"),
        ("path,label,is_test\na.png,cat,\nb.png,dog,x", "line 2: the split column 'is_test'"),
        ("path,label,group\na.png,cat,\nb.png,dog,test", "line 2: the split column 'group'"),
        ("path,label,role\na.png,cat,train\nb.png,dog,query", "line 3: the split column 'role'"),
        ("file,plate,maker\na.png,AB12,x", "columns 'plate', 'maker'"),
        ("file,cat,dog\na.png,1,0\nb.png,1,1", "line 3: a one-hot row must mark exactly one class, got 2"),
    ],
)
def test_ambiguous_column_is_named(text, message, tmp_path):
    with pytest.raises(grcnn.InputError, match=message):
        read_entries(tmp_path, text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a.png,train\nb.png,test", ["train", "test"]),
        ("a.png steam train\nb.png toy train", ["steam train", "toy train"]),
        ("file,phase\na.png,solid\nb.png,liquid", ["solid", "liquid"]),
        ("file,label,fold,dataset\na.png,x,0,books\nb.png,y,1,maps", ["x", "y"]),
        ("filename, bus, train, text\na.png, 0, 1, 0\nb.png, 0, 0, 1", ["train", "text"]),
        ("file,transcription,category\na.png,Exit,sign", ["sign"]),
        ("a.png\tn01\t0\t32\t44\t62", ["n01"]),
    ],
)
def test_class_labels_are_not_mistaken_for_splits(text, expected, tmp_path):
    assert read_entries(tmp_path, text) == [(label, None) for label in expected]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("file,transcription,category\na.png,Exit,sign", ["Exit"]),
        (
            'filename,words\na.png,1,250.00\nb.png,Dear Sir,\nc.png,"Hi" he said',
            ["1,250.00", "Dear Sir,", '"Hi" he said'],
        ),
        ('filename,words\na.png,"1,50"\nb.png,"5"" disk"\nc.png,"Hi"', ["1,50", '5" disk', '"Hi"']),
        ("file,text\na.png,Exit,test", ["Exit"]),
        ('"filename","words"\n"a.png","Hi"', ["Hi"]),
        ("filename,words\na.png,one,\nb.png,two,\n", ["one", "two"]),
    ],
)
def test_transcription_column_is_read_whole(text, expected, tmp_path):
    assert [label for label, _ in read_entries(tmp_path, text, texts=True)] == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.png,Dear\nb.png,Sir,", "line 2: too many fields"),
        ("file,plate,category\na.png,AB12,car", "'plate'"),
    ],
)
def test_ambiguous_transcription_is_rejected(text, message, tmp_path):
    with pytest.raises(grcnn.InputError, match=message):
        read_entries(tmp_path, text, texts=True)
