import threading
import time

from pipeline.dataset import storage


def test_reads_of_a_slow_local_disk_overlap_and_keep_their_order():
    both = threading.Barrier(2, timeout=30)

    def fetch(number):
        if number:
            both.wait()
        else:
            time.sleep(0.1)
        return number

    assert list(storage.overlap(fetch, range(7), near="/data")) == list(range(7))
