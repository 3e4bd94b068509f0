import gzip

import numpy as np

from tests.data.test_records import framed
from torchgat.tfio import record_index


def test_records_of_many_compressed_files_come_in_any_order_with_few_files_open(tmp_path, monkeypatch):
    records = [str(number).encode() for number in range(900)]
    files = [tmp_path / f"shard-{number}" for number in range(300)]
    for number, file in enumerate(files):
        file.write_bytes(gzip.compress(framed(*records[3 * number : 3 * number + 3])))
    index = record_index.RecordIndex(files)
    assert list(index.scan()) == records

    iterate, open_files, counts = record_index.iterate_records, set(), []

    def counted(file):
        open_files.add(file)
        counts.append(len(open_files))
        try:
            yield from iterate(file)
        finally:
            open_files.remove(file)

    monkeypatch.setattr(record_index, "iterate_records", counted)
    numbers = np.random.default_rng(0).integers(900, size=2000)
    assert list(index.read(numbers)) == [records[number] for number in numbers]
    assert max(counts) == 64
    assert len(counts) == len(set(numbers // 3))  # No file is opened twice.
