import pytest

from runner.errors import UnreadableFile
from runner.text.sheets import read_sheet, read_text

# Ranked by language, each of these is taken for another encoding.
SHORT_LISTS = ["id\n°C,", "id\n€5,", "key,note\n°C,", "id\n“x”\r\n", "id\nMüller,", "entity_key;reason\n€5,"]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-le", "utf-16-be", "utf-32-le"])
@pytest.mark.parametrize("text", SHORT_LISTS)
def test_a_short_list_of_keys_is_read_in_its_own_encoding(tmp_path, text, encoding):
    (path := tmp_path / "keys.csv").write_bytes(text.encode(encoding))
    assert read_text(path) == (text, encoding)


@pytest.mark.parametrize("data", [b"\xef\xbb\xbfid\nM\xfcller\n", b"id\n\x81\x8d\n", b"id\n1\n\0\0\0", b"id\n1\x002"])
def test_damaged_text_is_refused(tmp_path, data):
    (path := tmp_path / "keys.csv").write_bytes(data)
    with pytest.raises(UnreadableFile, match="Save it as UTF-8"):
        read_text(path)


def test_only_quoted_padding_is_kept_and_a_cell_can_be_long(tmp_path):
    (path := tmp_path / "keys.csv").write_text(f'id,a,b\n\t" 1, 2" , 1 ,5" pipe\n{"x" * 200_000}\n')
    assert [row.cells for row in read_sheet(path, ["id"]).records] == [[" 1, 2", "1", '5" pipe'], ["x" * 200_000]]
