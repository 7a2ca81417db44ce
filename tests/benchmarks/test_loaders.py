import hashlib

import loaders
import pytest

REVIEWS = "1 caf\xe9 \x85 fine \n0 \n".encode("latin-1")


@pytest.fixture
def source(tmp_path, monkeypatch):
    """A local file that stands in for the download of MR."""
    path = tmp_path / "source"
    path.write_bytes(REVIEWS)
    entry = (path.as_uri(), hashlib.sha256(REVIEWS).hexdigest())
    monkeypatch.setattr(loaders, "_SOURCES", {"sentiment/rt-polarity.all": entry})
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("NEUROLOGIC_DATA", raising=False)
    return path


def test_a_download_is_cached(source):
    loaders.load_sentiment("mr")
    source.unlink()
    texts, labels = loaders.load_sentiment("mr")
    assert (texts, labels.tolist()) == (["caf\xe9 \x85 fine", ""], ["positive", "negative"])


def test_a_wrong_or_failed_download_is_not_kept(source):
    source.write_bytes(b"0 something else\n")
    with pytest.raises(ValueError, match="SHA-256"):
        loaders.load_sentiment("mr")
    source.unlink()
    with pytest.raises(OSError, match="set NEUROLOGIC_DATA"):
        loaders.load_sentiment("mr")
    assert not (source.parent / "cache").exists()


def test_a_data_folder_replaces_downloads_and_is_checked(source, tmp_path, monkeypatch):
    monkeypatch.setenv("NEUROLOGIC_DATA", str(tmp_path))
    with pytest.raises(FileNotFoundError, match="has no sentiment/rt-polarity"):
        loaders.load_sentiment("mr")
    (tmp_path / "sentiment").mkdir()
    (tmp_path / "sentiment/rt-polarity.all").write_bytes(REVIEWS[:-3])
    with pytest.raises(ValueError, match="SHA-256"):
        loaders.load_sentiment("mr")


def test_tables_by_path(source):
    with pytest.raises(FileNotFoundError, match="Pass path="):
        loaders.load_table("metabric-er")
    source.write_text("39, ?, 1, BA, 13, Single, Clerk, Own, White, Male, 0, 0, 40, Peru, >50K\n\n")
    X, y = loaders.load_table("adult", source)
    assert X.columns[X.isna().any()].tolist() == ["workclass"]
    assert (X["hours-per-week"].tolist(), y.tolist()) == ([40], [">50K"])


def test_letters_columns_get_their_own_names(tmp_path):
    header = "x-box,y-box_vertical,width,height,x-bar," + "other," * 10 + "letter"
    (tmp_path / "letter.csv").write_text(f"{header}\n{','.join(map(str, range(16)))},T\n")
    X, y = loaders.load_table("letter", tmp_path / "letter.csv")
    first = {"y-box": 1, "width": 2, "high": 3, "onpix": 4, "x-bar": 5}
    assert (X.iloc[0, :5].to_dict(), X.shape, y.tolist()) == (first, (1, 15), ["T"])
