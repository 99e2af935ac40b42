import gc
import gzip
import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import google.cloud.storage as gcs
import pytest

from pipeline.dataset import storage
from pipeline.dataset.storage.gcs import UPLOAD_CHUNK_BYTES, split
from pipeline.errors import BadSettings, Conflict, Failure

LARGE = random.Random(0).randbytes(2 * UPLOAD_CHUNK_BYTES + 5)


def blob(path):
    return gcs.Blob.from_uri(path, gcs.Client())


@pytest.mark.parametrize("name", ["plain", "a b+c%20#?&[1]é.json"])
def test_a_small_write_and_a_read_are_one_request_each(emulator, bucket, name):
    data = b"\r\n\x00\xff--\r" * 9
    storage.write(f"{bucket}/{name}", data)
    assert storage.read(f"{bucket}/{name}") == data
    assert [method for method, _ in emulator.requests] == ["POST", "GET"]
    assert emulator.local(f"{bucket}/{name}").read_bytes() == data


@pytest.mark.parametrize("data", [b"", b"0123456789"])
def test_ranges_read_as_slices(bucket, data):
    storage.write(f"{bucket}/f", data)
    for start, end in [(0, None), (0, 0), (3, 3), (0, 1), (2, 5), (7, None), (7, 99), (10, 12)]:
        assert storage.read(f"{bucket}/f", start, end) == data[start:end]


def test_a_read_is_pinned_to_the_listed_generation(bucket):
    storage.write(f"{bucket}/f", b"old")
    [listed] = storage.walk(bucket)
    assert listed == storage.stat(f"{bucket}/f")
    assert storage.read(listed.path, 1, 3, stamp=listed.stamp) == b"ld"
    storage.write(f"{bucket}/f", b"new")
    with pytest.raises(Conflict, match="has changed"):
        storage.read(listed.path, 1, 3, stamp=listed.stamp)


def test_a_gzip_encoded_object_reads_as_stored(bucket):
    stored = gzip.compress(b"{}\n" * 1000)
    encoded = blob(f"{bucket}/rows.json")
    encoded.content_encoding = "gzip"
    encoded.upload_from_string(stored)
    assert storage.read(f"{bucket}/rows.json") == stored
    assert b"".join(storage.stream(f"{bucket}/rows.json", 7)) == stored


def test_listings_are_paged_and_skip_folder_markers(emulator, bucket):
    files = ["a/1", "a/2", "a/deep/3", "ab", "b/4", "c", "d"]
    for name in [*files, "", "a/", "empty/"]:
        blob(f"{bucket}/{name}").upload_from_string(b"")
    emulator.page_size = 2
    assert [entry.path for entry in storage.walk(bucket)] == [f"{bucket}/{f}" for f in files]
    assert [entry.path for entry in storage.walk(f"{bucket}/b/")] == [f"{bucket}/b/4"]
    assert storage.children(bucket) == ["a", "ab", "b", "c", "d", "empty"]
    assert storage.is_folder(f"{bucket}/a") and storage.is_folder("gs://bucket")
    assert not storage.is_folder(f"{bucket}/ab")
    assert storage.stat(f"{bucket}/a") is storage.stat(f"{bucket}/a/") is None

    storage.delete_tree(f"{bucket}/a")
    assert storage.children(bucket) == ["ab", "b", "c", "d", "empty"]


@pytest.mark.parametrize("path", ["gs://bucket/absent", "gs://no-such-bucket/absent"])
def test_what_is_absent(emulator, path):
    assert (storage.stat(path), storage.walk(path), storage.children(path)) == (None, [], [])
    storage.delete(path)
    with pytest.raises(FileNotFoundError, match=path):
        storage.read(path)


def test_a_large_file_survives_faults_in_every_chunk(emulator, bucket):
    emulator.fail(503, "lose reply", None, 429, None, "lose reply", method="PUT")
    storage.write(f"{bucket}/large", LARGE)
    assert emulator.local(f"{bucket}/large").read_bytes() == LARGE


def test_a_large_file_is_sent_while_it_is_written(emulator, bucket):
    with storage.create(f"{bucket}/large") as file:
        file.write(LARGE)
        assert file.tell() == len(LARGE)
        assert [method for method, _ in emulator.requests] == ["POST", "PUT", "PUT"]
        assert storage.stat(f"{bucket}/large") is None


@pytest.mark.parametrize("size", [5, UPLOAD_CHUNK_BYTES + 5])
def test_an_abandoned_write_leaves_the_old_file(bucket, size):
    storage.write(f"{bucket}/f", b"old")
    with pytest.raises(ZeroDivisionError), storage.create(f"{bucket}/f") as file:
        file.write(LARGE[:size])
        raise ZeroDivisionError
    del file
    gc.collect()
    assert storage.read(f"{bucket}/f") == b"old"


@pytest.mark.parametrize("fault", [429, 500, 503, "lose reply"])
def test_every_operation_is_retried(emulator, bucket, fault):
    def despite_fault(operation, *args):
        emulator.fail(fault)
        return operation(*args)

    path = f"{bucket}/f"
    despite_fault(storage.write, path, b"data")
    assert despite_fault(storage.read, path) == b"data"
    assert despite_fault(storage.walk, bucket) == [despite_fault(storage.stat, path)]
    despite_fault(storage.delete, path)
    assert len(emulator.requests) == 10
    assert storage.stat(path) is None


def test_a_damaged_download_is_fetched_again(emulator, bucket):
    storage.write(f"{bucket}/f", b"data")
    emulator.fail("flip a bit")
    assert storage.read(f"{bucket}/f") == b"data"


@pytest.mark.parametrize("exists", [False, True])
def test_of_racing_swaps_exactly_one_wins(bucket, exists):
    path = f"{bucket}/manifest.json"
    if exists:
        storage.write(path, b"old")
    stamp = storage.stat(path).stamp if exists else None
    with ThreadPoolExecutor(8) as pool:
        swaps = [pool.submit(storage.swap, path, b"%d" % n, stamp) for n in range(8)]
    [winner] = [n for n, swap in enumerate(swaps) if swap.exception() is None]
    assert storage.read(path) == b"%d" % winner
    assert sum(isinstance(swap.exception(), Conflict) for swap in swaps) == 7


def test_a_swap_whose_reply_is_lost_does_not_conflict_with_itself(emulator, bucket):
    emulator.fail("lose reply")
    storage.swap(f"{bucket}/f", b"same", None)
    with pytest.raises(Conflict, match="another run"):
        storage.swap(f"{bucket}/f", b"same", None)


@pytest.mark.parametrize("operation", [storage.read, storage.walk, storage.stat, storage.delete])
def test_a_denial_names_the_account_and_the_grant(emulator, bucket, operation):
    emulator.refusal = "job@p.iam.gserviceaccount.com does not have storage.objects.get access."
    emulator.fail(403)
    with pytest.raises(PermissionError) as denial:
        operation(f"{bucket}/f")
    assert str(denial.value).endswith(
        "gcloud storage buckets add-iam-policy-binding gs://bucket "
        "--member=serviceAccount:job@p.iam.gserviceaccount.com --role=roles/storage.objectAdmin"
    )


def test_expired_credentials_say_how_to_sign_in(emulator, bucket):
    emulator.fail(401)
    with pytest.raises(Failure, match="gcloud auth application-default login"):
        storage.write(f"{bucket}/f", b"")


@pytest.mark.parametrize("path", ["gs://", "gs:///data", "gs://My Bucket/data"])
def test_a_path_needs_a_bucket(path):
    with pytest.raises(BadSettings, match="does not name a bucket"):
        split(path)


def test_a_write_names_the_bucket_that_does_not_exist(emulator):
    for write in storage.write, partial(storage.swap, stamp=None):
        with pytest.raises(BadSettings, match="The bucket gs://nobucket does not exist"):
            write("gs://nobucket/x/units", b"")
