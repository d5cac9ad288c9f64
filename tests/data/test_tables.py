"""Tables as form tools and spreadsheets save them. A directory and its table must give the same result."""

import csv
import datetime
import io
import json
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from helpers import fill
from hypothesis import given
from hypothesis import strategies as st

from chili_meta.data.catalog import read_catalog
from chili_meta.data.plots import qualify_plant_ids
from chili_meta.data.read_options import ReadOptions
from chili_meta.errors import UserError
from chili_meta.field.plants import find_photos, listed_columns
from chili_meta.field.support_reader import read_support_catalog

NAMES = [f"{number:03}.jpg" for number in range(1, 7)]
LABELS = ["healthy", "healthy", "miner", "miner", "rust", "rust"]


@pytest.fixture
def root(tmp_path):
    return fill(tmp_path / "export", [f"media/{name}" for name in NAMES])


def write_table(path, /, **columns):
    pd.DataFrame(columns).to_csv(path, index=False)
    return path


def read_both(table_path, known_classes=()):
    """Return the rows that `enroll` reads from the table, after checking that its directory gives the same."""
    options = ReadOptions(for_enrolling=True, known_classes=known_classes)
    from_table, from_directory = (read_support_catalog(path, options) for path in (table_path, table_path.parent))
    pd.testing.assert_frame_equal(from_table.table, from_directory.table, check_dtype=False)
    return from_table.table


def get_errors(table_path):
    errors = []
    for path in (table_path, table_path.parent):
        with pytest.raises(UserError) as error:
            read_support_catalog(path, ReadOptions(for_enrolling=True))
        errors.append(str(error.value))
    return errors


@pytest.mark.parametrize("marker", ["", "NA", "n/a", "#N/A", "NaN", "null", "-", "?"])
def test_a_marker_is_a_missing_value_in_every_column(root, marker):
    path = write_table(
        root / "survey.csv",
        photo=[*NAMES, marker],
        disease=[*LABELS[:5], marker, "rust"],
        plant_id=["P1", "P1", marker, marker, "P2", "P3", "P4"],
        plot=[*"AAAA", marker, "A", "A"],
        split=7 * [marker],
    )
    table = read_both(path)
    assert list(table.label) == LABELS[:5]
    assert list(table.plant_id) == ["P1", "P1", "", "", "P2"]
    assert set(table.problem) == set(table.split) == {""}
    assert list(listed_columns([root], ["plot"])["plot"][:6]) == [*"AAAA", "", "A"]
    assert len(set(find_photos([root], with_ids=True)[0].values())) == 5
    assert (read_catalog(root).table.problem != "").sum() == 4


@pytest.mark.parametrize("labels", [["none", "rust"], ["None", "nil"], ["-", "+"], ["Na", "K"]])
def test_a_class_that_resembles_a_marker_is_kept(root, labels):
    assert list(read_both(write_table(root / "a.csv", path=NAMES, label=3 * labels)).label) == 3 * labels


def test_a_known_class_is_never_a_marker(root):
    path = write_table(root / "a.csv", path=NAMES, label=3 * ["NA", "rust"])
    assert list(read_both(path, ["NA", "rust"]).label) == 3 * ["NA", "rust"]


@pytest.mark.parametrize(
    "pattern",
    [
        "https://example.org/api/media/survey?type=photo&format=entry_original&name={name}",
        "https://example.org/media/original?media_file=user%2Fattachments%2Fab12%2F{name}",
        "https://example.org/bucket/{name}?X-Amz-Expires=60&X-Amz-Signature=ab#top",
        "https://example.org/photos/{stem}/medium.jpeg",
        "https://example.org/open?id={stem}",
        "/data/local-files/?d=leaves/media/{name}",
        "content://com.android.externalstorage.documents/document/primary%3AfieldBook%2Fmedia%2F{name}",
        "file:///C:/Users/me/My%20photos/{name}",
        '=HYPERLINK("media/{name}","view")',
        "{name} (https://example.org/attachments/ab12/cd34)",
        "{number}",
    ],
)
def test_a_photo_cell_can_be_an_address_or_an_id(root, pattern):
    cells = [pattern.format(name=name, stem=name[:-4], number=int(name[:-4])) for name in NAMES]
    table = read_both(write_table(root / "form.csv", plot_id=range(6), disease=LABELS, leaf_photo=cells))
    assert list(zip(table.path, table.label, table.problem, strict=True)) == [
        (f"media/{name}", label, "") for name, label in zip(NAMES, LABELS, strict=True)
    ]


def test_photos_named_by_id_are_found_when_the_addresses_do_not_resolve(root):
    addresses = [f"https://example.org/photos/70{number}/medium.jpg" for number in range(6)]
    path = write_table(root / "observations.csv", id=[name[:-4] for name in NAMES], image_url=addresses, disease=LABELS)
    assert list(read_both(path).label) == LABELS


def test_an_address_without_a_downloaded_photo_is_the_stated_cause(root):
    path = write_table(root / "form.csv", photo=[*NAMES[:5], "https://example.org/get?name=gone.jpg"], disease=LABELS)
    assert "row 7 of form.csv has an address" in "".join(read_both(path).problem)


def test_row_numbers_do_not_replace_file_names(tmp_path):
    fill(tmp_path, ["1.jpg", "2.jpg", "3.jpg"])
    path = write_table(tmp_path / "a.csv", id=[1, 2, 3], photo=["3.jpg", "1.jpg", "gone.jpg"], label=["a", "b", "c"])
    assert read_both(path)[["path", "label"]].to_numpy().tolist() == [["1.jpg", "b"], ["3.jpg", "a"], ["gone.jpg", "c"]]


@pytest.mark.parametrize(
    "columns",
    [
        {"photo": NAMES[::2], "photo_underside": NAMES[1::2]},
        {"top": NAMES[::2], "bottom": NAMES[1::2], "top_URL": [f"https://example.org/{name}" for name in NAMES[::2]]},
        {"photos": [f"{first}, {second}" for first, second in zip(NAMES[::2], NAMES[1::2], strict=True)]},
        {"photos": [json.dumps(NAMES[index : index + 2]) for index in (0, 2, 4)]},
    ],
)
def test_all_photos_of_a_row_are_one_plant(root, columns):
    table = read_both(write_table(root / "form.csv", plot=[*"ABA"], disease=LABELS[::2], **columns))
    assert list(table.label) == LABELS
    assert list(pd.factorize(table.plant_id)[0]) == [0, 0, 1, 1, 2, 2]
    assert "".join(listed_columns([root], ["plot"])["plot"]) == "AABBAA"


def test_a_row_may_lack_one_of_its_photos(root):
    path = write_table(root / "a.csv", disease=LABELS[::2], foto=["", *NAMES[2::2]], foto2=[NAMES[1], "NA", NAMES[5]])
    assert list(read_both(path).label) == ["healthy", "miner", "rust", "rust"]


@pytest.mark.parametrize("heading", ["mask", "uploaded_as", "thumbnail", "duplicate_of"])
def test_auxiliary_pictures_are_not_photos_of_the_plant(root, heading):
    path = write_table(root / "manifest.csv", **{heading: NAMES[1::2]}, image=NAMES[::2], label=LABELS[::2])
    assert list(read_both(path).path) == [f"media/{name}" for name in NAMES[::2]]


@pytest.mark.parametrize(
    ("columns", "plant_count"),
    [
        ({"plant_id": [*"121212"], "plot": [*"AABBCC"]}, 6),
        ({"plant_id": 3 * ["P1", "P2"], "Block No": [*"111122"], "site-plot": [*"AABBAA"]}, 6),
        ({"plant_id": [*"121212"], "variety": [*"AABBCC"]}, 6),
        ({"plant_id": [*"121212"], "plot": [*"AAAAAA"], "date": 2 * ["2026-10-01", "2026-10-08", "2026-10-15"]}, 2),
        ({"plant_id": [*"111111"], "plot": ["A", "a", "A ", "B", "B", "b"], "visit": [*"123123"]}, 2),
        ({"plant_id": [*"111222"], "row": [*"123456"]}, 2),
        ({"plant_id": [*"112233"], "location": 3 * ["upper leaf", "lower leaf"]}, 3),
        ({"plant_id": [*"112233"], "plot": ["A", "", "A", "", "B", ""]}, 3),
    ],
)
def test_plants_are_counted_within_plots_and_across_dates(root, columns, plant_count):
    path = write_table(root / "manifest.csv", path=NAMES, label=LABELS, **columns)
    assert read_both(path).plant_id.nunique() == plant_count
    assert read_catalog(root).table.plant_id.nunique() == plant_count
    assert len(set(find_photos([root], with_ids=True)[0].values())) == plant_count


def test_plant_numbers_of_plots_that_are_enrolled_in_separate_steps_differ(root):
    plant_ids = [
        set(read_both(write_table(root / "a.csv", path=NAMES, label=LABELS, plant_id=[*"112233"], plot=plot)).plant_id)
        for plot in "AB"
    ]
    assert plant_ids == [{"A/1", "A/2", "A/3"}, {"B/1", "B/2", "B/3"}]


@given(
    st.lists(st.tuples(st.sampled_from("ABC"), st.sampled_from(["1", "2", "P1"]), st.sampled_from("xy")), min_size=1)
)
def test_a_plant_is_its_plot_and_id_on_any_date(rows):
    table = pd.DataFrame(rows, columns=["plot", "plant_id", "date"])
    plant_ids, _ = qualify_plant_ids(table.plant_id, table[["plot", "date"]])
    assert list(pd.factorize(plant_ids)[0]) == list(pd.factorize(table["plot"] + "/" + table.plant_id)[0])


def test_the_manifest_of_serve_is_read_as_written(root):
    plant_ids = ["A/1", "A/1", "B/1", "group-0123456789", "group-0123456789", "7"]
    path = write_table(
        root / "manifest.csv",
        path=[f"media/{name}" for name in NAMES],
        label=["unlabelled", *LABELS[1:]],
        plant_id=plant_ids,
        plot=[*"AABAB", ""],
        date="2026-10-20",
        uploaded_as=NAMES[::-1],
        purpose="teach",
    )
    assert list(read_both(path).plant_id) == list(read_catalog(root).table.plant_id) == plant_ids[1:]
    assert list(listed_columns([root], ["plot", "date"])["plot"]) == [*"AABAB", ""]


def test_plant_ids_in_scientific_notation_are_not_merged(root):
    path = write_table(root / "a.csv", path=NAMES, label=LABELS, plant_id="1.23457E+11")
    assert read_both(path).problem.str.contains("scientific notation").all()


@pytest.mark.parametrize(
    "columns",
    [
        {"disease": [*LABELS[:5], "miner rust"]},
        {"disease": [*LABELS[:5], "rust, miner"]},
        {"disease": [*LABELS[:5], "rust;scab"]},
        {"choice": [*LABELS[:5], '{"choices": ["rust", "scab"]}']},
        {"labels": [*(str([label]) for label in LABELS[:5]), "['rust', 'scab']"]},
        {"leaf-disease": [*LABELS[:5], "rust miner"], "KEY": range(6)},
        {"disease": [*LABELS[:5], "rust scab"], "disease/rust": [*"000011"], "disease/scab": [*"00000", "True"]},
        {"disease/healthy": [*"110000"], "disease/miner": [*"001101"], "disease/rust": [*"000011"], "ok": [*"111111"]},
    ],
)
def test_an_answer_with_several_classes_is_reported_and_is_no_class(root, columns):
    table = read_both(write_table(root / "survey.csv", photo=NAMES, **columns))
    assert list(table.label) == [*LABELS[:5], ""]
    assert list(table.problem) == [*5 * [""], "row 7 of survey.csv ticks several classes"]


@pytest.mark.parametrize("tick", ["1.0", "TRUE", "1E+00"])
def test_class_columns_with_other_number_formats_and_a_total_row(root, tick):
    columns = {
        name: [tick if label == name else "0" for label in LABELS] + ["2"] for name in ("healthy", "miner", "rust")
    }
    assert list(read_both(write_table(root / "a.csv", file=[*NAMES, "Total"], **columns)).label) == LABELS


def test_a_missing_value_in_a_class_column_leaves_only_its_row_unlabelled(root):
    path = write_table(root / "a.csv", file=NAMES[:4], healthy=["NA", *"100"], miner=[*"0011"])
    assert list(read_both(path).label) == LABELS[1:4]


def test_text_in_a_class_column_is_the_stated_cause(root):
    path = write_table(root / "a.csv", file=NAMES, healthy=[*"110000"], miner=[*"001110"], rust=[*"00000", "maybe"])
    assert all("'maybe' in the class column 'rust'" in error for error in get_errors(path))


def test_trailing_punctuation_makes_no_new_class(root):
    labels = ["rust.", "rust", "miner,", "Alternaria sp.", "healthy", "healthy"]
    table = read_both(write_table(root / "a.csv", path=NAMES, label=labels), ["miner"])
    assert list(table.label) == ["rust", "rust", "miner", *labels[3:]]


def test_class_names_of_several_words_are_not_combinations(root):
    labels = ["rust", "leaf rust", "Pepper, bell", "rust, severe", "miner", "miner and rust"]
    assert list(read_both(write_table(root / "a.csv", path=NAMES, label=labels)).label) == labels


def test_converted_classes_are_restored_or_reported(root):
    path = write_table(root / "a.csv", path=NAMES, label=["02-Jan", "7", "cafÃ©", "TRUE", "09-Jun", "scab"])
    table = read_both(path, ["1-2", "007", "café", "true"])
    assert list(table.label) == ["1-2", "007", "café", "true", "", "scab"]
    assert "converted the name to a date" in table.problem[4]


def test_class_directories_restore_the_labels_of_a_draft_manifest(tmp_path):
    paths = ["007/a.jpg", "1-2/a.jpg", "café/talhão.jpg"]
    garbled_paths = [path.encode().decode("cp1252") for path in paths]
    write_table(fill(tmp_path, paths) / "manifest.csv", path=garbled_paths, label=["7", "02-Jan", "cafÃ©"])
    assert read_catalog(tmp_path).table[["path", "label"]].to_numpy().tolist() == [
        [path, Path(path).parent.name] for path in paths
    ]


def test_a_workbook_with_merged_cells_mixed_dates_and_a_hidden_sheet(root):
    dates = [datetime.date(2026, 10, 20), datetime.datetime(2026, 10, 20, 9, 30), "2026-10-20", "20/10/2026", 46315]
    workbook = openpyxl.Workbook()
    for row in [["Photo survey"], ["path", "label", "plant_id", "plot", "date"]]:
        workbook.active.append(row)
    for row in zip(NAMES, LABELS, [1, 2, 3, 1, 2, 3], "A  B  ", [*dates, "20 Okt 2026"], strict=True):
        workbook.active.append(row)
    for cell_range in ("A1:E1", "D3:D5", "D6:D8"):
        workbook.active.merge_cells(cell_range)
    hidden_sheet = workbook.create_sheet("Old", 0)
    hidden_sheet.sheet_state = "hidden"
    for row in [["path", "label"], [NAMES[0], "scab"]]:
        hidden_sheet.append(row)
    workbook.active = 1
    workbook.save(root / "manifest.xlsx")
    table = read_both(root / "manifest.xlsx")
    assert (list(table.label), table.plant_id.nunique()) == (LABELS, 6)
    assert listed_columns([root], ["plot", "date"]).value_counts(["plot", "date"]).to_dict() == {
        ("A", "2026-10-20"): 3,
        ("B", "2026-10-20"): 3,
    }


def test_group_values_that_only_resemble_dates_or_markers_are_kept(root):
    columns = {"bay": ["1-2-03", "2-1-03", "13-1-03"] * 2, "treatment": ["none", "copper"] * 3}
    write_table(root / "manifest.csv", path=NAMES, **columns)
    assert listed_columns([root], list(columns))[list(columns)].to_dict("list") == columns


@pytest.mark.parametrize("headings", [("trait", "value"), ("sifat", "nilai")])
def test_a_long_format_table_is_the_stated_cause(root, headings):
    rows = [
        (plot, *observation)
        for plot, (name, label) in enumerate(zip(NAMES, LABELS, strict=True))
        for observation in [("penyakit", label), ("daun", f"content://fieldbook/{name}")]
    ]
    pd.DataFrame(rows, columns=["plot_id", *headings]).to_csv(root / "database.csv", index=False)
    assert all("long format" in error for error in get_errors(root / "database.csv"))


def test_a_repeat_group_is_the_stated_cause(root):
    main_table = write_table(root / "form.csv", disease=LABELS[::2], KEY=[*"abc"])
    repeat_table = write_table(root / "form-leaves.csv", photo=NAMES, PARENT_KEY=[*"aabbcc"], KEY=range(6))
    assert all("repeat group" in error for error in get_errors(main_table) + get_errors(repeat_table))


@pytest.mark.parametrize("saved_as", ["quoted", "second column", "second column with a heading", "xlsx"])
def test_a_csv_that_was_opened_as_one_column_is_the_stated_cause(root, saved_as):
    lines = ["path,plant_id,label", *(f"{name},P1," for name in NAMES)]
    heading = "correct" if saved_as.endswith("heading") else ""
    rows = list(zip(lines, [heading, "rust", *5 * [""]], strict=True))
    if saved_as == "xlsx":
        pd.DataFrame(rows).to_excel(path := root / "labels.xlsx", index=False, header=False)
    else:
        text = io.StringIO()
        if saved_as == "quoted":
            csv.writer(text).writerows([line] for line in lines)
        else:
            csv.writer(text, delimiter=";").writerows(rows)
        (path := root / "labels.csv").write_text(text.getvalue())
    assert all("in one column" in error for error in get_errors(path))


def test_a_path_that_starts_in_the_working_directory_is_not_taken_for_another_photo(tmp_path, monkeypatch):
    monkeypatch.chdir(fill(tmp_path, ["week1/1.jpg", "week2/1.jpg"]))
    path = write_table(tmp_path / "week1/labels.csv", path=["week2/1.jpg", "week1/1.jpg"], label=["rust", "miner"])
    assert read_both(path)[["path", "label"]].to_numpy().tolist() == [
        [(tmp_path / "week2/1.jpg").as_posix(), "rust"],
        ["1.jpg", "miner"],
    ]
