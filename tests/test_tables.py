"""CSV and TSV tables, as people write them and as spreadsheets save them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import wsms_keras as wk
from tests.helpers import contents, shapes, tiny

LABELS = ["cat", "hot dog", "=1+1 é"] * 2
CLEAN = [(f"pics/{i}.png", label) for i, label in enumerate(LABELS)]


def write_pictures(folder, count=6, seed=0):
    folder.mkdir(parents=True, exist_ok=True)
    for i, image in enumerate(shapes(count, seed=seed)[0]):
        Image.fromarray(image).save(folder / f"{i}.png")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    write_pictures((root := tmp_path_factory.mktemp("table")) / "pics")
    return root


def load(root, text, name="labels.csv", **options):
    (root / name).write_bytes(text.encode())
    return wk.load_data(root / name, **options)


@given(
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["", "\ufeff"]),
    st.sampled_from([[], [["My photographs", ""], ["", ""]], [["sep=;"]]]),
    st.sampled_from(
        ["pics/{}.png", "pics\\{}.png", "C:\\Users\\me\\pics\\{}.PNG", "{}", "./pics/{}"]
    ),
    st.sampled_from([("file", "label"), ("File Name", " Class "), ("id", "breed")]),
    st.sampled_from(["{}", '"{}"']),
)
def test_a_table_reads_the_same_however_it_was_saved(root, mark, end, bom, title, path, head, cell):
    rows = [*title, head, *((path.format(i), label) for i, label in enumerate(LABELS))]
    rows[-2:-2] = [("", ""), ()]
    text = end.join(mark.join(map(cell.format, row)) for row in rows)
    assert contents(load(root, bom + text + end * 2)) == {"train": CLEAN}


def test_splits_groups_and_boxes(root):
    rows = [
        "train,a,1,2,9,10",
        "Train,a,,,,",
        "train,,0,0,16,16",
        "val,b,,,,",
        "TEST,c,,,,",
        "test,c,,,,",
    ]
    text = "".join(f"{f},{label},{row}\n" for (f, label), row in zip(CLEAN, rows, strict=True))
    data = load(root, "file,label,split,group,xmin,ymin,xmax,ymax\n" + text)
    assert [len(split) for split in data.splits.values()] == [3, 1, 2]
    assert data.splits["train"].groups.tolist() == [0, 0, 2]
    assert data.splits["train"].boxes == [[(1, 2, 9, 10)], [], [(0, 0, 16, 16)]]


def test_a_group_column_decides_what_stays_together(tmp_path):
    write_pictures(tmp_path, 60)
    text = "".join(f"{i}.png,{i % 2},patient {i // 6}\n" for i in range(60))
    splits = load(tmp_path, "file,label,group\n" + text).splits
    sides = [{int(name[:-4]) // 6 for name in split.names} for split in splits.values()]
    assert (len(sides[0]), len(sides[1])) == (8, 2)


def test_kaggles_layout_with_a_column_for_each_class(tmp_path):
    write_pictures(tmp_path / "train")
    write_pictures(tmp_path / "test", seed=1)
    rows = "".join(f"{i},{i % 2},{1 - i % 2}\n" for i in range(6))
    (tmp_path / "train.csv").write_text("image_id,healthy,rust\n" + rows)
    (tmp_path / "test.csv").write_text("image_id\n0\n1\n")
    (tmp_path / "sample_submission.csv").write_text("image_id,healthy,rust\n0,0,1\n")
    expected = [(f"train/{i}.png", ["rust", "healthy"][i % 2]) for i in range(6)]
    for source in tmp_path, tmp_path / "train.csv":
        assert contents(wk.load_data(source)) == {"train": expected}


def test_ambiguous_columns_are_listed_and_can_be_chosen(root):
    text = "photo,breed,colour\n" + "".join(f"{f},{label},red\n" for f, label in CLEAN)
    with pytest.raises(wk.InputError, match=r"'breed', 'colour'.*--column label=NAME"):
        load(root, text)
    assert contents(load(root, text, columns={"label": "breed"})) == {"train": CLEAN}
    with pytest.raises(wk.InputError, match="no column 'bread'"):
        load(root, text, columns={"label": "bread"})
    with pytest.raises(wk.InputError, match=r"has the columns \['bread'\]"):
        wk.load_data(root, columns={"label": "bread"})


def test_every_faulty_row_is_named_with_its_line(root):
    lines = ["Title", "file,label,split", "pics/0.png,a,train", "pics/9.png,a,train", ""]
    lines += ["pics/1.png,a,b,train", "pics/2.png,a", "pics/3.png,,train", "pics/4.png,a,fold1"]
    with pytest.raises(wk.InputError, match="5 faults") as error:
        load(root, "\n".join(lines))
    said = ["4: there is no file 'pics/9.png'", "6: it has 4 cells", "7: it has 2 cells"]
    said += ["8: it has no label", "9: its split is 'fold1'"]
    assert all(f"line {each}" in str(error.value) for each in said)
    with pytest.raises(wk.InputError, match=r"line 3: the box .* outside the 16×16"):
        load(root, "file,label,xmin,ymin,xmax,ymax\n0,a,0,0,16,16\n1,b,4,4,30,9\n")


def test_other_encodings_are_refused_with_the_way_out(root):
    (root / "old.csv").write_bytes("file,label\n0,é\n".encode("cp1252"))
    with pytest.raises(wk.InputError, match="Save it as CSV UTF-8"):
        wk.load_data(root / "old.csv")


def test_a_bare_name_that_fits_two_files_is_refused(tmp_path):
    for name in "ab":
        write_pictures(tmp_path / name)
    with pytest.raises(wk.InputError, match=r"could be a/0\.png or b/0\.png"):
        load(tmp_path, "file,label\n0.png,x\n")


@pytest.mark.parametrize(
    "text",
    [
        "file,labels\n0,a b\n1,a\n2,b\n",
        "file,label\n0,a;b\n1,a\n2,b\n",
        'file,tags\n0,"a, b"\n1,a\n2,b\n',
        "file,labels\n0,\"['a', 'b']\"\n1,['a']\n2,['b']\n",
        "file,label\n0,a\n0,b\n1,a\n2,b\n",
        "file,a,b\n0,1,1\n1,1,0\n2,0,1\n",
    ],
)
def test_several_labels_are_never_cut_to_one(root, text):
    with pytest.raises(wk.InputError, match=r"several labels.*--multi-label"):
        load(root, text)
    data = load(root, text, multi_label=True)
    assert data.class_names == ["a", "b"]
    np.testing.assert_array_equal(data.undivided.labels, [[1, 1], [1, 0], [0, 1]])


def test_a_table_beside_folders_is_used_only_where_it_clearly_gives_the_labels(tmp_path):
    def classes(text):
        (tmp_path / "table.csv").write_text(text)
        return wk.load_data(tmp_path).class_names

    for seed, name in enumerate("ab"):
        write_pictures(tmp_path / name, seed=seed)
    assert classes("file,licence\na/0.png,by\nb/0.png,cc0\n") == ["a", "b"]
    assert classes("file,label\na/0.png,a\n") == ["a", "b"]
    assert classes("file,label\na/0.png,cat\nb/0.png,dog\n") == ["cat", "dog"]
    with pytest.raises(wk.InputError, match="line 2 another"):
        classes("file,label\na/0.png,b\n")


def test_a_test_table_with_only_metadata_has_no_labels(tmp_path):
    for seed, name in enumerate(["train", "test"]):
        write_pictures(tmp_path / name, seed=seed)
    (tmp_path / "train.csv").write_text("id,site,label\n0,north,a\n1,south,b\n")
    (tmp_path / "test.csv").write_text("id,site\n0,north\n")
    assert wk.load_data(tmp_path).class_names == ["a", "b"]


@pytest.mark.parametrize("header", [",fname,breed\n", ""])
def test_a_row_of_data_is_never_the_header(root, header):
    rows = [f"{i}," * bool(header) + f"{file},set\n" for i, (file, _) in enumerate(CLEAN)]
    assert len(load(root, header + "".join(rows)).undivided) == 6


@pytest.mark.parametrize("text", ["file,label\n0,a;b\n1,a;c\n", "file,labels\n0,a b\n1,a c\n"])
def test_labels_that_never_stand_alone_are_still_several(root, text):
    with pytest.raises(wk.InputError, match="several labels"):
        load(root, text)


def test_a_group_on_both_sides_is_left_out_of_the_score(root):
    sides = zip(CLEAN, ["train"] * 3 + ["test"] * 3, "abcade", strict=True)
    rows = "".join(f"{file},{label},{split},{group}\n" for (file, label), split, group in sides)
    scored = wk.evaluate(tiny("nin"), load(root, "file,label,split,group\n" + rows))
    assert (scored.images, scored.left_out) == (2, 1)
