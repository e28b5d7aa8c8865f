import pytest

from nowlab.demo.example_files import write_example_files
from nowlab.errors import InvalidError


def test_a_users_own_file_is_never_replaced(tmp_path):
    (own := tmp_path / "lab.csv").write_text("mine")
    with pytest.raises(InvalidError, match=r"lab\.csv exists already"):
        write_example_files(tmp_path)
    assert [own] == list(tmp_path.iterdir()) and own.read_text() == "mine"
