"""Reading people's files: the same text however they were saved, or an error with its cause."""

import io
import json
import os
import re
import sys
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest
from small_models import small_model

import nanogpt as ng
from nanogpt.cli import main
from nanogpt.data import json_files, pieces

TEXTS = ["Hello, café; yes", 'Two\n"lines"']
CSV = 'id,text\n1,"Hello, café; yes"\n2,"Two\n""lines"""\n'
ROWS = [{"id": i, "text": text} for i, text in enumerate(TEXTS)]
TALK = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def read(name, content, **options):
    return list(ng.Documents(write(name, content), **options))


def lines(*values):
    return "".join(json.dumps(value) + "\n" for value in values)


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def pdf(*pages, password=None):
    """A page of None is a picture."""
    import pypdf
    from PIL import Image
    from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

    def named(**entries):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})

    writer = pypdf.PdfWriter()
    for text in pages:
        if text is None:
            Image.new("1", (8, 8)).convert("P").save(scan := io.BytesIO(), "PDF")
            writer.append(scan)
            continue
        page, stream = writer.add_blank_page(200, 200), DecodedStreamObject()
        font = named(Subtype=NameObject("/Type1"), BaseFont=NameObject("/Helvetica"))
        page[NameObject("/Resources")] = named(Font=named(F=font))
        stream.set_data(f"BT /F 12 Tf 10 100 Td ({text}) Tj ET".encode())
        page.replace_contents(stream)
    if password:
        writer.encrypt(password)
    writer.write(file := io.BytesIO())
    return file.getvalue()


def parquet(rows):
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), file := io.BytesIO())
    return file.getvalue()


SAME_TEXTS = {
    "clean.csv": CSV,
    "semicolons.csv": 'id;text\n1;"Hello, café; yes"\n2;"Two\n""lines"""\n',
    "tabs.tsv": 'text\tid\nHello, café; yes\t1\n"Two\n""lines"""\t2\n',
    "capitals.csv": CSV.replace("id,text", "ID, Text "),
    "title.csv": "Text\n\n" + CSV,
    "notes.csv": "Exported,today\nRows,2\n,\n" + CSV,
    "sep.csv": "sep=,\n" + CSV,
    "gaps.csv": CSV.replace("\n2", "\n\n,\n  \n3,\nid,text\n2") + ",\n",
    "one column.csv": 'text\nHello, café; yes\n"Two\n""lines"""\n',
    "decomposed.csv": CSV.replace("é", "e\u0301"),
    "records.jsonl": lines(*ROWS, {"text": None}, {"text": " "}) + "\n  \n",
    "strings.jsonl": lines(*TEXTS),
    "lone.jsonl": lines(*({"body": text} for text in TEXTS)),
    "capitals.jsonl": lines(*({"Text": text.replace("\n", "\r\n"), "n": 1} for text in TEXTS)),
    "records.json": json.dumps(ROWS, indent=1, ensure_ascii=False),
    "strings.json": json.dumps(TEXTS),
    "lines.json": lines(*ROWS),
}


@pytest.mark.parametrize("name", SAME_TEXTS)
def test_files_give_the_same_texts_however_they_were_saved(name, monkeypatch):
    assert read(name, SAME_TEXTS[name]) == TEXTS
    monkeypatch.setattr(json_files, "BLOCK_CHARACTERS", 3)
    assert read(name.upper(), "\ufeff" + SAME_TEXTS[name].replace("\n", "\r\n")) == TEXTS


@pytest.mark.parametrize("name", ["a.txt", "a.MD", "script.py", "plain"])
def test_a_text_file_is_one_document(name, monkeypatch):
    monkeypatch.setattr(pieces, "GROUP_CHARACTERS", 4)
    assert read(name, "\ufeffcafe\u0301\r\n\r\n  indented\r") == ["café\n\n  indented\n"]


def test_quotes_in_tab_separated_text_that_has_no_quoting():
    text = 'id\ttext\n1\t"Go," she said\n2\t"Unclosed\n3\tEnd\n'
    assert read("a.tsv", text) == ['"Go," she said', '"Unclosed', "End"]


@pytest.mark.parametrize(
    "record",
    [
        TALK,
        {"id": 1, "messages": TALK, "text": "rendered"},
        {"conversations": [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Hello"}]},
        [TALK[0], {"Role": "Assistant", "content": [{"type": "text", "text": "Hello"}]}],
        {"prompt": "Hi", "completion": "Hello"},
        {"prompt": TALK[:1], "completion": TALK[1:]},
        {"instruction": "Hi", "input": "", "output": "Hello"},
    ],
)
def test_spellings_of_a_conversation(record):
    assert read("a.jsonl", lines(record, record)) == [TALK, TALK]
    assert read("a.json", json.dumps([record, record])) == [TALK, TALK]
    assert read("a.json", json.dumps(record)) == [TALK]
    assert list(ng.Documents([record])) == [TALK]


def test_conversations_in_tables():
    assert read("a.csv", "Question;Answer\nHi;Hello\n") == [TALK]
    assert read("a.tsv", f"id\tmessages\n1\t{json.dumps(TALK)}\n") == [TALK]
    assert read("a.parquet", parquet([{"messages": TALK, "id": 1}])) == [TALK]
    (talk,) = read("a.csv", "system,instruction,context,response\nBe kind,Sum,1 2,3\n")
    assert [message["content"] for message in talk] == ["Be kind", "Sum\n\n1 2", "3"]


def test_a_column_settles_what_is_ambiguous():
    rows = [{"title": "T", "Body": text} for text in TEXTS]
    files = {
        "a.jsonl": lines(*rows),
        "a.parquet": parquet(rows),
        "a.csv": CSV.replace("text", "Body"),
    }
    for name, content in files.items():
        with pytest.raises(ng.FormatError, match=rf"^{name}.*'Body'.*--column"):
            read(name, content)
        with pytest.raises(ng.FormatError, match="no column 'other'"):
            read(name, content, column="other")
        assert read(name, content, column="body") == TEXTS


BAD_FILES = [
    ("a.txt", "", ": it is empty"),
    ("a.txt", "\ufeff \r\n", ": it is empty"),
    ("a.csv", "id,text\n", ": it is empty"),
    ("a.json", "[]", ": it is empty"),
    ("a.txt", b"one\n" * 5000 + b"caf\xe9 two", ", line 5001: it is not UTF-8"),
    ("a.csv", CSV.encode("utf-16"), ", line 1: it is not UTF-8"),
    ("a.jsonl", lines("a").encode("utf-16-le"), ": it has NUL bytes"),
    ("a.jsonl", lines(*ROWS) + '\n{"text": "cut\n', ", line 4: it is not valid JSON"),
    ("a.jsonl", '"a" "b"\n', ", line 1: it is not valid JSON"),
    ("a.json", '[\n"a",\n{"text": b}]', ", line 3: it is not valid JSON"),
    ("a.json", '[\n"a",\n"b"', ", line 3: it is not valid JSON"),
    ("a.json", '[\n"a",\n7]', ", line 3: 7 is not a text"),
    ("a.json", "[" * 100_000, ", line 1: it is nested too deeply"),
    ("a.jsonl", lines(ROWS[0], {"title": "T"}), ", line 2: there is no column 'text'"),
    ("a.jsonl", lines({"text": {"a": 1}}), ", line 1: 'text' holds {'a': 1}"),
    ("a.jsonl", lines(*TALK), ", line 1: this is a lone message"),
    ("a.jsonl", lines([{"role": "tool", "content": ""}]), ", line 1: the role 'tool'"),
    ("a.jsonl", lines([TALK[1] | {"tool_calls": [1]}]), ", line 1: a message has 'tool_calls'"),
    ("a.jsonl", lines({"prompt": "a", "chosen": "b"}), ", line 1: there is no column 'text'"),
    ("a.csv", CSV + "3,one, two\n", ", line 5: the header has 2 columns and this row 3"),
    ("a.csv", CSV + '3,"open\n4,more\n', ", line 5: its quotes do not pair up"),
    ("a.csv", "text,Text\na,b\n", ", line 1: more than one column"),
    ("a.csv", "kind,body\nimage,a\ntext,b\nimage,c\n", ", line 1: there is no column 'text'"),
    ("a.parquet", "text", ": it cannot be read as Parquet"),
    ("a.pdf", "text", ": it cannot be read as PDF"),
    ("a.docx", "text", ": it cannot be read as a Word document"),
    ("a.zip", "text", ": it cannot be read as a zip"),
    ("a.zip", zipped({"in/b.jsonl": "{"}), "/in/b.jsonl, line 1: it is not valid JSON"),
    ("a.zip", zipped({"b.png": "x"}), ": it holds no txt"),
    ("a.xlsx", "text", ": .xlsx files are not read"),
]


@pytest.mark.parametrize(("name", "content", "cause"), BAD_FILES, ids=range(len(BAD_FILES)))
def test_errors_name_the_file_and_the_line(name, content, cause, monkeypatch):
    monkeypatch.setattr(json_files, "BLOCK_CHARACTERS", 4)
    with pytest.raises(ng.FormatError, match="^" + re.escape(name + cause)):
        read(name, content)


def test_pdf():
    assert read("a.pdf", pdf("One", "", "Two")) == ["One\nTwo"]
    with pytest.warns(UserWarning, match="a.pdf: 1 of 2 pages are pictures.*page 2"):
        assert read("a.pdf", pdf("One", None)) == ["One"]
    with pytest.raises(ng.FormatError, match="needs a password"):
        read("a.pdf", pdf("One", password="secret"))


def test_docx_keeps_short_runs_tables_and_insertions():
    import docx
    from docx.oxml import OxmlElement

    document = docx.Document()
    paragraph = document.add_paragraph("A ")
    paragraph.add_run("b").bold = True
    for change, text in ("w:ins", "old"), ("w:del", " gone"):
        paragraph._p.append(wrapper := OxmlElement(change))
        wrapper.append(paragraph.add_run(text)._r)
    table = document.add_table(2, 2)
    table.cell(0, 0).merge(table.cell(0, 1)).text = "wide"
    table.cell(1, 0).text, table.cell(1, 1).text = "x", "y"
    document.add_paragraph("End")
    document.save("a.docx")
    assert list(ng.Documents("a.docx")) == ["A bold\nwide\nx\ty\nEnd"]


def test_a_missing_library_is_named_with_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pypdf", None)
    with pytest.raises(ng.Error, match=r"nanogpt\[documents\]"):
        read("a.pdf", "%PDF")


def test_folders_and_zips_are_read_in_order_without_their_litter():
    files = {"b/2.csv": CSV, "b/1.pdf": pdf("pdf"), "a.txt": "first", "c.parquet": parquet(ROWS)}
    files |= dict.fromkeys([".git/a.txt", "__MACOSX/a.txt", "~$a.docx", "Thumbs.db"], "litter")
    files |= {"photo.jpg": "x", "void.txt": ""}
    for name, content in files.items():
        write(f"data/{name}", content)
    small_model().save("data/model.zip")
    for path in "data", write("data.zip", zipped(files)):
        with pytest.warns(UserWarning, match=r"left out.*: \S+photo.jpg, \S+void.txt$"):
            assert list(ng.Documents(path)) == ["first", "pdf", *TEXTS, *TEXTS]


def test_blank_files_among_others_are_left_out():
    files = {"a.txt": "\r\n", "b.md": "\ufeff", "c.csv": "id,text\n", "d.txt": "text"}
    for name, content in files.items():
        write(f"data/{name}", content)
    for path in "data", write("data.zip", zipped(files)):
        with pytest.warns(UserWarning, match="left out, as empty") as caught:
            assert list(ng.Documents(path)) == ["text"]
        assert [Path(str(warning.message)).name for warning in caught] == list(files)[:3]


def test_one_error_names_all_the_bad_files_of_a_folder():
    files = {"a.txt": b"caf\xe9", "b.txt": "good", "c.pdf": pdf(None), "d.csv": "x,y\n1,2\n"}
    for name, content in files.items():
        write(f"data/{name}", content)
    with pytest.raises(ng.FormatError, match=r"a.txt.*UTF-8\n.*c.pdf.*scan.*\n.*d.csv.*column.*$"):
        ng.Documents("data")


def test_files_with_different_columns_are_read_together():
    write("data/a.csv", CSV.replace("text", "Review"))
    write("data/b.jsonl", lines({"text": "no", "review": "first"}, ROWS[0], {"messages": TALK}))
    with pytest.raises(ng.FormatError, match=r"line 2: there is no column 'review'.*several"):
        ng.Documents("data", column="review")
    documents = ng.Documents("data", column=["review", "text", "messages"])
    assert list(documents) == [*TEXTS, "first", TEXTS[0], TALK]


@pytest.mark.skipif(os.name != "posix", reason="needs links and pipes")
def test_a_loop_of_links_and_a_pipe_are_read_once():
    write("data/a.txt", "once")
    Path("data/loop").symlink_to(".")
    assert list(ng.Documents("data")) == ["once"]
    os.mkfifo("pipe")
    threading.Thread(target=write, args=("pipe", "once"), daemon=True).start()
    assert list(ng.Documents("pipe")) == ["once"]


def test_python_data():
    documents = ng.Documents(item for item in [*TEXTS, "", TALK, ROWS[0]])
    assert list(documents) == list(documents) == [*TEXTS, TALK, TEXTS[0]]
    assert documents.has_conversations
    assert documents.size() == len("".join(documents.texts())) == 50
    assert list(ng.Documents(np.array(TEXTS))) == TEXTS
    assert ng.Documents(iter(range(300))).ids.tolist() == list(range(300))
    many = ng.Documents(write(f"{i}.txt", "text") for i in range(200))
    assert (many.name, many.size()) == ("0.txt, 1.txt, 2.txt and 197 more", 800)
    with pytest.raises(FileNotFoundError):
        ng.Documents(["missing.txt", "lost.csv"])
    for wrong in b"bytes", {"text": TEXTS}, None, [1.5]:
        with pytest.raises(TypeError, match="data must"):
            ng.Documents(wrong)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", lambda: "", "a.txt: it is empty"),
        ("a.txt", lambda: "x" * 20, r"a.txt gives \d+ tokens to train on"),
        ("a.pdf", lambda: pdf(None), "a.pdf: it has no text; if it is a scan"),
        ("a.pdf", lambda: "damaged", "a.pdf: it cannot be read as PDF"),
        ("a.jsonl", lambda: '"a"\n{"text": }\n', "a.jsonl, line 2: it is not valid JSON"),
    ],
)
def test_the_command_gives_a_plain_error(name, content, message, capsys):
    assert main(["train", write(name, content()), "--device", "cpu"]) == 1
    assert re.search(f"^nanogpt: {message}", capsys.readouterr().err, re.MULTILINE)
    assert not Path("model.zip").exists()
