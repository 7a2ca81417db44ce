import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import spacy
from hypothesis import given, strategies as st
from sample_rules import FUNCTIONS, KINDS, TABLE_RULES, VERSIONS, WORD_RULES, rows_for

from neurologic import RuleSet
from neurologic.logic import Clause, Column, Compare, IsTrue
from neurologic.logic.io import rule_files

SAVED = Path(__file__).parent / "saved"  # written by released versions: never regenerate these


def saved(kind):
    return SAVED / f"{kind}-v{VERSIONS[kind]}.json"


TABLE, SETS, POINTS = (saved(kind).read_bytes() for kind in ("table", "sets", "points"))


@pytest.mark.parametrize("kind", KINDS)
def test_round_trip_and_released_files(kind, tmp_path):
    rules, rows = KINDS[kind], rows_for(kind)
    rules.save(tmp_path / "rules.json")
    for path, version in (tmp_path / "rules.json", 3), (saved(kind), VERSIONS[kind]):
        assert json.loads(path.read_bytes())["version"] == version
        loaded = RuleSet.load(path, functions=FUNCTIONS)
        assert loaded == rules
        assert str(loaded) == str(rules)
        assert repr(loaded.predict(rows).tolist()) == repr(rules.predict(rows).tolist())


@pytest.mark.parametrize(
    "data",
    [b"\xef\xbb\xbf" + TABLE, TABLE.replace(b"\n", b"\r\n"), TABLE.decode().encode("utf-16")],
)
def test_bom_and_crlf(data, tmp_path):
    (tmp_path / "rules.json").write_bytes(data)
    assert RuleSet.load(tmp_path / "rules.json") == TABLE_RULES


def test_in_a_version_1_file_in_first_is_the_users_template(tmp_path):
    path = tmp_path / "rules.json"
    path.write_bytes(saved("words").read_bytes().replace(b"shouted", b"in_first"))
    with pytest.raises(ValueError, match="your own function 'in_first'"):
        RuleSet.load(path)
    functions = {"in_first": lambda word: word.text.isupper()}
    texts = ["we are all so very SAD", "we are all so very sad"]
    rules = RuleSet.load(path, functions=functions)
    assert rules.predict(texts).tolist() == ["loud", "other"]
    rules.save(path)
    assert RuleSet.load(path, functions=functions).predict(texts).tolist() == ["loud", "other"]


def test_whole_numbers_with_a_point(tmp_path):
    (tmp_path / "rules.json").write_text(json.dumps(json.loads(POINTS, parse_int=float)))
    assert RuleSet.load(tmp_path / "rules.json") == KINDS["points"]


def test_saved_windows_cut_texts():
    texts = ["good dog", "so good", "good"]
    assert RuleSet.load(saved("window")).predict(texts).tolist() == [1, 0, 1]
    assert RuleSet.load(saved("tokens")).predict(texts).tolist() == [0, 1, 1]


def test_entries_may_be_typed_in_any_case_and_with_split_accents(tmp_path):
    (tmp_path / "rules.json").write_bytes(SETS.replace(b'"good"', '"Cafe\u0301"'.encode()))
    assert RuleSet.load(tmp_path / "rules.json").predict(["caf\xe9"]).tolist() == ["liked"]


@pytest.mark.parametrize(
    ("kind", "old", "new", "kept"),
    [
        ("table", '"threshold": 1,', '"threshold": 1.0,', "yyyyy"),
        ("table", '"threshold": 1,', '"threshold": 1.5,', "nnnnn"),
        ("table", '"threshold": 2,', '"threshold": 3,', "yynnn"),
        ("table", '"then": "three"', '"then": "one"', "yynyy"),
        ("table", '"member", "grade"]', '"grade", "member"]', "nnnnn"),
        ("table", '"class_names": []', '"class_names": [["one", "1"]]', "yyyyy"),
        ("sets", '"praise"', '"kind words"', "yyyy"),
        ("sets", '"if"]', '"unless"]', "nnnn"),
        ("points", '"dire", 4', '"dire", 5', "nnn"),
        ("window", '"first": 1', '"first": 2', "nn"),
    ],
)
def test_an_edit_drops_the_figures_that_it_can_change(kind, old, new, kept, tmp_path):
    rules, rows, path = KINDS[kind], rows_for(kind), tmp_path / "rules.json"
    rules.measured(rows, rules.predict(rows)).save(path)
    assert old in path.read_text()
    document = json.loads(path.read_text().replace(old, new))
    path.write_text(json.dumps(document, indent=2, sort_keys=True))
    clauses = RuleSet.load(path).clauses
    assert "".join("n" if one.coverage is None else "y" for one in clauses) == kept
    assert all(one.precision is None for one in clauses if one.coverage is None)


def test_clauses_below_a_deleted_one_lose_their_figures(tmp_path):
    rows, path = rows_for("table"), tmp_path / "rules.json"
    TABLE_RULES.measured(rows, TABLE_RULES.predict(rows)).save(path)
    document = json.loads(path.read_text())
    del document["clauses"][1]
    path.write_text(json.dumps(document))
    assert RuleSet.load(path).to_frame()["coverage"].notna().tolist() == [True] + [False] * 3


def nested(depth):
    formula = {"kind": "column", "name": "a"}
    for _ in range(depth):
        formula = {"kind": "call", "name": "abs", "arguments": [formula]}
    document = json.loads(TABLE)
    document["clauses"][0]["if"][0]["formula"] = formula
    return json.dumps(document).encode()


BAD_FILES = {
    "cut short": TABLE[:-20],
    "not JSON": b"\x80\x04\x95 a pickle",
    "not written by RuleSet.save": b'{"clauses": []}',
    "version 4.*Upgrade": TABLE.replace(b'"version": 1', b'"version": 4'),
    "would match no text. Write 'well made'": SETS.replace(b"well made", b"well-made"),
    "two counts of one of": saved("window").read_bytes().replace(b'"words"', b'"pages"'),
    "expected table, got -1": POINTS.replace(b'"points": 0', b'"points": -1'),
    "expected integer, got 3.5": POINTS.replace(b'"bad", 3', b'"bad", 3.5'),
    "listed twice": POINTS.replace(b'"dire", 4', b'"bad", 4'),
    "'flat' is none of the scores": POINTS.replace(b'"flat", "start"', b'"even", "start"'),
    "it is nested more than 16": b"[" * 100_000,
    "formula is nested more than 16": nested(40),
    "expected number, got nan": TABLE.replace(b"2.5", b"NaN"),
    "'values' is empty": re.sub(rb'"values": \[.*?\]', b'"values": []', TABLE),
    "expected flag": TABLE.replace(b"false", b'"no"'),
    "one of the kinds": TABLE.replace(b"one_of", b"eval"),
    "repeats one of the keys": TABLE.replace(b'"then"', b'"then": 1, "then"'),
    "needs the spaCy pipeline 'os'": TABLE.replace(b'"nlp": null', b'"nlp": "os"'),
    "your own function 'halve'": (SAVED / "formulas-v1.json").read_bytes(),
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_bad_files(message, tmp_path):
    (tmp_path / "rules.json").write_bytes(BAD_FILES[message])
    with pytest.raises(ValueError, match=f"Cannot load rules from .*{message}"):
        RuleSet.load(tmp_path / "rules.json")


@given(st.data())
def test_any_damaged_field_is_refused_cleanly_or_still_prints(tmp_path_factory, data):
    node = document = json.loads(saved(data.draw(st.sampled_from(list(KINDS)))).read_bytes())
    key = data.draw(
        st.sampled_from(
            [key for key in ("clauses", "points", "window", "certificate") if key in document]
        )
    )
    while isinstance(node[key], dict | list) and node[key] and data.draw(st.integers(0, 5)):
        node = node[key]
        key = data.draw(st.sampled_from(list(node) if isinstance(node, dict) else range(len(node))))
    node[key] = data.draw(st.sampled_from([None, [], {}, "x", -1, 10**400, True, [[]]]))
    path = tmp_path_factory.getbasetemp() / "damaged.json"
    path.write_text(json.dumps(document))
    try:
        outcome = str(RuleSet.load(path, functions=FUNCTIONS))
    except ValueError as error:
        outcome = str(error)
    assert outcome.startswith(("Cannot load rules", "if "))


def test_the_size_limit_holds_for_saving_too(tmp_path, monkeypatch):
    monkeypatch.setattr(rule_files, "MAX_BYTES", 100)
    with pytest.raises(ValueError, match="larger than the limit"):
        RuleSet.load(SAVED / "table-v1.json")
    with pytest.raises(ValueError, match="which load refuses"):
        TABLE_RULES.save(tmp_path / "rules.json")


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError("disk full")

    (tmp_path / "rules.json").write_bytes(TABLE)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="disk full"):
        WORD_RULES.save(tmp_path / "rules.json")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [TABLE]


def test_ones_own_pipeline_is_passed_again(tmp_path):
    nlp = spacy.blank("de")
    replace(WORD_RULES, nlp=nlp).save(tmp_path / "rules.json")
    with pytest.raises(ValueError, match="Pass it as nlp="):
        RuleSet.load(tmp_path / "rules.json", functions=FUNCTIONS)
    assert RuleSet.load(tmp_path / "rules.json", functions=FUNCTIONS, nlp=nlp).nlp is nlp


def test_loading_and_running_import_nothing_heavy():
    code = f"""
import sys
from neurologic import RuleSet
RuleSet.load({str(SAVED / "words-v1.json")!r}, functions={{"shouted": bool}})
assert RuleSet.load({str(saved("points"))!r}).predict(["not good"]).tolist() == [0]
rules = RuleSet.load({str(SAVED / "table-v1.json")!r})
assert rules.predict([[2, 0, "x", True, 0]]).tolist() == ["one"]
assert not {{"torch", "transformers", "spacy", "sklearn"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_saving_refuses_an_unknown_kind(tmp_path):
    class Even(IsTrue):
        pass

    class Doubled(Column):
        pass

    for condition in (Even("a"), Compare(Doubled("a"), ">", 0), "a > 0"):
        with pytest.raises(TypeError, match=r"Cannot save a (Even|Doubled|str)"):
            RuleSet([Clause((condition,), 1), Clause((), 0)]).save(tmp_path / "rules.json")
    assert not list(tmp_path.iterdir())
