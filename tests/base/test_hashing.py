from twinrun.base.hashing import file_sha256


def test_a_file_has_its_sha256_and_an_unreadable_one_has_none(tmp_path):
    (path := tmp_path / "abc").write_bytes(b"abc")
    assert file_sha256(path) == "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
    assert file_sha256(tmp_path) is None
