import struct

from hypothesis import given
from hypothesis import strategies as st

from tfsetup.accelerators.cuda.fatbin import MAGIC, FatBinary, lacks_code_for, read_fat_binaries


def entry(kind, architecture, version=(0, 0), payload=b"12345678"):
    header = struct.pack("<HHIQ8xHHI", kind, 0x101, 64, len(payload), version[1], version[0], architecture)
    return header.ljust(64, b"\0") + payload


def fat(*entries):
    return MAGIC + struct.pack("<Q", sum(map(len, entries))) + b"".join(entries)


def read(folder, data):
    (folder / "lib.so").write_bytes(data)
    return read_fat_binaries(folder / "lib.so")


def test_counts_each_kind_of_fat_binary(tmp_path):
    modern = fat(entry(2, 75), entry(2, 120), entry(1, 90, (8, 5)))
    assert read(tmp_path, b"\x7fELF" + modern + b"\0\0\0" + modern + fat(entry(2, 50))) == {
        FatBinary(frozenset({(7, 5), (12, 0)}), frozenset({((9, 0), (8, 5))})): 2,
        FatBinary(frozenset({(5, 0)}), frozenset()): 1,
    }


def test_machine_code_stays_within_its_major_and_ptx_runs_on_later_gpus():
    binary = FatBinary(frozenset({(7, 5), (8, 0)}), frozenset({((9, 0), (8, 5)), ((12, 0), (8, 7))}))
    gpus = [(7, 0), (7, 5), (8, 6), (9, 0), (12, 1)]
    assert [binary.has_machine_code_for(gpu) for gpu in gpus] == [False, True, True, False, False]
    assert [binary.ptx_version_for(gpu) for gpu in gpus] == [None, None, None, (8, 5), (8, 7)]
    assert [binary.serves(gpu) for gpu in gpus] == [False, True, True, True, True]


def test_a_library_lacks_code_only_if_it_has_some_and_none_serves(tmp_path):
    library = tmp_path / "lib.so"
    library.write_bytes(fat(entry(2, 90)) + fat(entry(2, 75)))
    assert [lacks_code_for(library, gpu) for gpu in [(7, 0), (7, 5), (12, 0)]] == [True, False, True]
    library.write_bytes(b"only host code")
    assert not lacks_code_for(library, (7, 0))


def test_a_stray_magic_hides_nothing(tmp_path):
    stray = MAGIC + struct.pack("<Q", 48) + bytes(32)
    assert sum(read(tmp_path, stray + fat(entry(2, 80)) + MAGIC).values()) == 1


@given(st.integers(0, 87))
def test_a_truncated_library_has_no_code(tmp_path_factory, length):
    assert not read(tmp_path_factory.mktemp("cut"), fat(entry(2, 80))[:length])
