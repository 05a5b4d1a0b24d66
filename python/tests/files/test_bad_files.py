"""Damaged and hostile files get a quick error that names them, from a command that may use 1 GB at most."""

import functools
import io
import json
import pickle
import re
import struct
import subprocess
import sys
import zipfile
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from saving import save
from support import COMMAND, assert_mentions, write

NAMES = ["t.npy", "t.npz", "deflated.npz", "t.safetensors", "t.jsonl", "t.parquet", "t.arrow", "t.arrows"]
MAGIC = {"zstd": b"\x28\xb5\x2f\xfd", "lz4": b"\x04\x22\x4d\x18"}
MIB = 2**20


def capped(*arguments):
    """Runs the command with RLIMIT_DATA at 1 GB. Threads' stacks count, so their number is fixed."""
    return subprocess.run(
        ["bash", "-c", 'ulimit -d 1000000 && exec "$@"', "bash", COMMAND, *arguments, "--threads", "2"],
        capture_output=True,
        encoding="utf-8",
        timeout=20,
    )


def select(path):
    return capped("--format", "json", "-c", f"SELECT * FROM read_tensors('{path}')")


def assert_refused(path, *causes, content=None):
    if content is not None:
        path.write_bytes(content)
    done = select(path)
    assert done.returncode == 1, done.stderr
    assert_mentions(done.stderr, [path.name, *causes])
    assert len(done.stderr) < 2000


def good(path):
    return save(path, data=np.arange(600).reshape(50, 4, 3))


@pytest.mark.parametrize("name", NAMES)
def test_a_truncated_file(tmp_path, name):
    path = good(tmp_path / name)
    content = path.read_bytes()
    assert len(json.loads(select(path).stdout)) == 50
    for length in [3, 9, 40, len(content) // 2, len(content) - 11]:
        assert_refused(path, content=content[:length])


@pytest.mark.parametrize("name", NAMES)
def test_a_file_of_noise(tmp_path, rng, name):
    path = good(tmp_path / name)
    assert_refused(path, content=path.read_bytes()[:8] + rng.bytes(5000))


@pytest.mark.parametrize("name", NAMES)
def test_changed_bytes_never_crash(tmp_path, rng, name):
    """A change among the values cannot be noticed, so success is allowed."""
    path = good(tmp_path / name)
    content = path.read_bytes()
    for _ in range(8):
        changed = bytearray(content)
        for position in rng.integers(-150, 150, 3):
            changed[position] = rng.integers(256)
        path.write_bytes(changed)
        done = select(path)
        assert done.returncode in (0, 1), done.stderr
        assert_mentions(done.stderr, [name] * done.returncode)


def test_a_deflated_member_with_the_wrong_checksum(tmp_path):
    path = good(tmp_path / "deflated.npz")
    with zipfile.ZipFile(path) as archive:
        checksum = struct.pack("<I", archive.getinfo("data.npy").CRC)
    assert_refused(path, content=path.read_bytes().replace(checksum, bytes(4)))


def npy(shape="(2,)", descr="'<i8'", data=bytes(16)):
    header = f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}\n".encode()
    return b"\x93NUMPY\x02\x00" + struct.pack("<I", len(header)) + header + data


def npz(member, method=zipfile.ZIP_STORED, **claims):
    """An archive of one member, whose entry in the directory may say other things than are true."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        archive.writestr("x.npy", member)
        for key, value in claims.items():
            setattr(archive.getinfo("x.npy"), key, value)
    return file.getvalue()


def safetensors(header=None, data=bytes(16), **changes):
    entry = {"dtype": "I64", "shape": [2], "data_offsets": [0, 16]} | changes
    header = header or json.dumps({"x": entry}).encode()
    return struct.pack("<Q", len(header)) + header + data


@pytest.mark.parametrize(
    ("name", "content"), [("t.npy", npy()), ("t.npz", npz(npy())), ("t.safetensors", safetensors())]
)
def test_the_files_built_here_are_good_until_they_are_changed(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert [list(row.values()) for row in json.loads(select(tmp_path / name).stdout)] == [[0], [0]]


@pytest.mark.parametrize("name", ["t.npy", "t.npz"])
def test_a_pickle_is_not_loaded(tmp_path, name):
    content = npy(descr="'|O'", data=pickle.dumps(np.array([1, "two"], object)))
    assert_refused(tmp_path / name, "pickle", content=npz(content) if name == "t.npz" else content)


BAD_NPY = {
    "many rows": npy("(1000000000000, 4)"),
    "a large row": npy("(1, 500000000)"),
    "a size that wraps around": npy(f"({2**61 + 2},)"),
    "a product that wraps around": npy(f"({2**32}, {2**32})"),
    "a negative size": npy("(-2,)"),
    "long text": npy(descr="'<U500000000'"),
    "a long header": b"\x93NUMPY\x02\x00\xff\xff\xff\xff{",
    "deep nesting": npy("(" * 100_000),
    "an expression": npy("(1 + 1,)"),
}


@pytest.mark.parametrize("content", BAD_NPY.values(), ids=BAD_NPY)
def test_a_bad_npy_header(tmp_path, content):
    assert_refused(tmp_path / "t.npy", content=content)
    assert_refused(tmp_path / "t.npz", content=npz(content))
    assert_refused(tmp_path / "deflated.npz", content=npz(content, zipfile.ZIP_DEFLATED))


LARGE_NPY = npy("(100000000,)")
BAD_INDEXES = {
    "stored size.npz": npz(LARGE_NPY, file_size=2**30, compress_size=2**30),
    "inflated size.npz": npz(LARGE_NPY, zipfile.ZIP_DEFLATED, file_size=len(LARGE_NPY) - 16 + 8 * 10**8),
    "offset.npz": npz(npy(), header_offset=2**62),
    "encrypted.npz": npz(npy(), flag_bits=1),
    "bzip2.npz": npz(npy(), zipfile.ZIP_BZIP2),
    "no array.npz": npz(b"hello"),
    "header size.safetensors": struct.pack("<Q", 2**64 - 1) + b"{}",
    "header past the end.safetensors": struct.pack("<Q", 90_000_000) + b"{}",
    "data past the end.safetensors": safetensors(shape=[10**9], data_offsets=[0, 8 * 10**9]),
    "shape.safetensors": safetensors(shape=[10**9]),
    "wrapping shape.safetensors": safetensors(shape=[2**61 + 2]),
    "reversed offsets.safetensors": safetensors(data_offsets=[16, 0]),
    "deep.safetensors": safetensors(b'{"x": ' + b"[" * 100_000),
    "deep.jsonl": b'{"x": ' + b"[" * 1_000_000,
    "deep objects.jsonl": b'{"x": ' * 200_000,
    "ever new keys.jsonl": "".join(f'{{"{number}": 1}}\n' for number in range(50_000)).encode(),
}


@pytest.mark.parametrize("name", BAD_INDEXES)
def test_a_bad_index_or_structure(tmp_path, name):
    assert_refused(tmp_path / name, content=BAD_INDEXES[name])


@pytest.mark.parametrize("codec", ["lz4", "zstd"])
@pytest.mark.parametrize("size", [2**31, 2**50])
def test_a_compressed_ipc_buffer_that_claims_too_much(tmp_path, codec, size):
    path = write(pa.table({"x": [list(range(1000))]}), tmp_path / "t.arrow", compression=codec)
    true, claimed = (struct.pack("<q", number) + MAGIC[codec] for number in (8000, size))
    assert_refused(path, content=path.read_bytes().replace(true, claimed))


def varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number // 128)


def plain_parquet(path, values, codec="zstd"):
    """One column in one page, which starts at byte 4."""
    schema = pa.schema([pa.field("x", pa.from_numpy_dtype(values.dtype), nullable=False)])
    options = {"data_page_size": 64 * MIB, "max_rows_per_page": len(values), "use_dictionary": False}
    pq.write_table(pa.table([values], schema=schema), path, compression=codec, **options)
    return path.read_bytes()


@pytest.mark.parametrize("claim", ["footer", "schema", "rows"])
def test_a_parquet_footer_that_claims_too_much(tmp_path, claim):
    content = plain_parquet(tmp_path / "t.parquet", np.arange(12_345))
    start = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    footer = content[start:-8]
    # In Thrift's compact encoding, 0x16 starts an integer, which is doubled, and 0x19 a list.
    if claim == "rows":
        footer = footer.replace(b"\x16" + varint(2 * 12_345), b"\x16" + varint(2 * 10**15))
    elif claim == "schema":
        footer = footer.replace(b"\x19\x2c", b"\x19\xfc" + varint(2**31 - 1), 1)
    size = struct.pack("<I", 2**31 - 1 if claim == "footer" else len(footer))
    assert_refused(tmp_path / "t.parquet", content=content[:start] + footer + size + b"PAR1")


@pytest.mark.parametrize("codec", ["snappy", "zstd"])
def test_a_parquet_page_that_claims_too_much(tmp_path, codec):
    content = plain_parquet(tmp_path / "t.parquet", np.arange(2000), codec)
    # The page's header gives its full and its compressed size. The first grows by two bytes, which the
    # page gives up at its end so that nothing else moves.
    sizes = re.match(rb"PAR1\x15.\x15...\x15([\x80-\xff]+.)", content, re.DOTALL)
    stored = sum(byte % 128 << 7 * place for place, byte in enumerate(sizes[1])) // 2
    end = 4 + pq.read_metadata(tmp_path / "t.parquet").row_group(0).column(0).total_compressed_size
    head = content[:7] + varint(2 * (2**31 - 1)) + b"\x15" + varint(2 * (stored - 2))
    assert len(head) == sizes.end() + 2
    assert_refused(tmp_path / "t.parquet", content=head + content[sizes.end() : end - 2] + content[end:])


def deflated_zeros(start, mebibytes):
    """A full flush makes a block stand alone, so one block of zeros can be repeated."""
    deflate = zlib.compressobj(wbits=-15)
    head, block = (deflate.compress(part) + deflate.flush(zlib.Z_FULL_FLUSH) for part in (start, bytes(MIB)))
    return head + block * mebibytes + deflate.flush()


@pytest.mark.parametrize("admitted", [16, 8000 * MIB])
def test_an_npz_member_that_expands_without_bound(tmp_path, admitted):
    header = npy(f"({admitted // 8},)", data=b"")
    claims = {"compress_type": zipfile.ZIP_DEFLATED, "file_size": len(header) + admitted}
    assert_refused(tmp_path / "t.npz", content=npz(deflated_zeros(header, 8000), **claims))


@pytest.mark.parametrize(("suffix", "codec"), [("arrow", "lz4"), ("arrow", "zstd"), ("parquet", "zstd")])
def test_a_buffer_or_page_that_expands_past_its_stated_size(tmp_path, rng, suffix, codec):
    path, noise = tmp_path / f"t.{suffix}", rng.integers(0, 2**40, MIB)
    if suffix == "parquet":
        plain_parquet(path, noise, codec)
    else:
        write(pa.table({"x": noise}), path, compression=codec)
    if codec == "lz4":
        block = pa.compress(bytes(4 * MIB), "lz4_raw", asbytes=True)
        bomb = MAGIC[codec] + b"\x60\x70\x73" + (struct.pack("<I", len(block)) + block) * 300 + bytes(4)
    else:
        bomb = pa.compress(bytes(4 * MIB), codec, asbytes=True) * 300
    content = path.read_bytes()
    start = content.index(MAGIC[codec])
    assert start + len(bomb) < len(content) - 10_000
    assert_refused(path, content=content[:start] + bomb + content[start + len(bomb) :])


BOMB_MEBIBYTES = 300
# A process starts with its parent's peak, so a small one must stand between pytest and the command.
MEASURE = """
import resource, subprocess, sys
status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(status)
"""


@functools.cache
def page_bomb(codec):
    if codec == "gzip":
        return b"\x1f\x8b\x08" + bytes(7) + deflated_zeros(b"", BOMB_MEBIBYTES)
    return pa.Codec(codec, 2).compress(bytes(BOMB_MEBIBYTES * MIB), asbytes=True)


@pytest.mark.parametrize("stored_as", ["TENSORS", "PARQUET"])
@pytest.mark.parametrize("page", ["1.0", "2.0", "dictionary"])
@pytest.mark.parametrize("codec", ["gzip", "brotli"])
def test_a_parquet_page_is_expanded_no_further_than_it_states(tmp_path, rng, codec, page, stored_as):
    path, values = tmp_path / "t.parquet", rng.integers(0, 2**40, 100_000)
    options = {"data_page_size": 64 * MIB, "max_rows_per_page": len(values), "compression_level": 1}
    options |= {
        "use_dictionary": page == "dictionary",
        "data_page_version": "2.0" if page == "2.0" else "1.0",
    }
    schema = pa.schema([pa.field("x", pa.int64(), nullable=False)])
    pq.write_table(pa.table([values], schema=schema), path, compression=codec, **options)
    script = {
        "TENSORS": f"SELECT sum(x) FROM read_tensors('{path}')",
        "PARQUET": f"CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION '{path}'; SELECT sum(x) FROM t",
    }[stored_as]
    command = [sys.executable, "-S", "-c", MEASURE, COMMAND, "--threads", "2", "-c", script]
    usual = int(subprocess.check_output(command, timeout=120))

    # The first page's header gives its kind, its full size and its compressed size, in which the bomb fits.
    content, chunk = path.read_bytes(), pq.read_metadata(path).row_group(0).column(0)
    sizes = re.match(rb"PAR1\x15(.)\x15[\x80-\xff]+.\x15([\x80-\xff]+.)", content, re.DOTALL)
    assert sizes[1][0] // 2 == {"1.0": 0, "dictionary": 2, "2.0": 3}[page]
    stored = sum(byte % 128 << 7 * place for place, byte in enumerate(sizes[2])) // 2
    end = chunk.data_page_offset if page == "dictionary" else 4 + chunk.total_compressed_size
    assert len(page_bomb(codec)) <= stored
    path.write_bytes(content[: end - stored] + page_bomb(codec).ljust(stored, b"\0") + content[end:])

    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120)
    assert int(done.stdout) - usual < BOMB_MEBIBYTES * MIB / 4
    assert done.returncode == 1, done.stderr
    assert_mentions(done.stderr, [path.name])


@pytest.mark.parametrize(
    "name", ["../outside/t.arrows", "inner/../../outside/t.arrows", "{}/outside/t.arrows"]
)
@pytest.mark.parametrize("index", ["state.json", "dataset_dict.json"])
def test_a_name_that_leads_out_of_the_folder(tmp_path, name, index):
    for folder in ["store/inner", "outside"]:
        (tmp_path / folder).mkdir(parents=True)
    good(tmp_path / "outside/t.arrows")
    name = name.format(tmp_path)
    listed = {"_data_files": [{"filename": name}], "splits": [name.removesuffix("/t.arrows")]}
    (tmp_path / "store" / index).write_text(json.dumps(listed))
    assert_refused(tmp_path / "store", "outside its folder")


def aliases(shape):
    levels = [f"l{n + 1}: &l{n + 1} {shape.format(', '.join([f'*l{n}'] * 10))}" for n in range(12)]
    return "\n".join(["l0: &l0 {dims: [a, b]}", *levels])


BAD_YAML = {
    "flow lists": "data: " + "[" * 100_000,
    "flow mappings": "{a: " * 100_000,
    "json": '{"a": ' * 100_000 + "1" + "}" * 100_000,
    "block lists": "- " * 100_000 + "1",
    "aliases": aliases("[{}]"),
    "merges": aliases("{{<<: [{}]}}").replace("{dims: [a, b]}", "{dims: [a, b], odd: 1}"),
    "aliases of long text": f"a: &a {'x' * MIB}\nb: [{', '.join(['*a'] * 5000)}]",
    "an alias of itself": "data: &a {dims: *a}",
}


@pytest.mark.parametrize("text", BAD_YAML.values(), ids=BAD_YAML)
def test_yaml_that_nests_or_multiplies(tmp_path, text):
    (tmp_path / "store").mkdir()
    good(tmp_path / "store/t.arrow")
    (tmp_path / "store/col_cfg.yaml").write_text(text)
    assert_refused(tmp_path / "store", "col_cfg")


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["-c", "SELECT * FROM read_tensors('{}')"], 0),
        (["-c", "SELECT tensor_type(x), tensor_labels(x, 0), tensor_dims(x) FROM read_tensors('{}')"], 0),
        (["-c", "SELECT {{inner: x}} FROM read_tensors('{}')"], 0),
        (["-c", "SELECT tensor_select(x, 0, 'absent') FROM read_tensors('{}')"], 1),
        (["-c", "SELECT absent FROM read_tensors('{}')"], 1),
        (["inspect", "{}"], 0),
        (["check", "{}", "{{x: [other={{a, b}}]}}"], 1),
    ],
)
def test_control_characters_from_a_file_do_not_reach_the_terminal(tmp_path, arguments, status):
    text = "shown\x1b]0;title\x07\x9b2J\x08\x7f"
    save(tmp_path / "t.npz", x=np.zeros((1, 2)), **{text: np.array([text])})
    (tmp_path / "col_cfg.yaml").write_text(json.dumps({"x": {"dims": [text], "labels": {"0": [text, "v"]}}}))
    done = capped(*(argument.format(tmp_path) for argument in arguments))
    assert done.returncode == status, done.stderr
    assert "shown" in done.stdout + done.stderr
    assert not re.search(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", done.stdout + done.stderr)
