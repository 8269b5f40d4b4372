"""What the data path has to say is logged once, however many workers there are and however often a file is read."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import NO_SPLIT, write_job
from trainer.cluster.launcher import free_ports
from trainer.cluster.network import joined
from trainer.cluster.spec import ClusterSpec
from trainer.data.listing import list_files
from trainer.data.prepare import prepare


@pytest.mark.parametrize(("workers", "aggregate"), [(3, {}), (1, {"y": "sum"})])
def test_each_warning_of_the_reading_is_logged_once(tmp_path, caplog, workers, aggregate):
    """Under `data.aggregate`, times with an offset are parsed a second time, once their zone is known."""
    files = {f"data/{day}.csv": f"t,y\n2020-01-0{day}T00:00+02:00,{day}\nTotal,{day}\n" for day in range(1, 7)}
    files["data/7.csv"] = "t,y\n2020-01-07T00:00+02:00,7\n2020-01-08T00:00+02:00,seven\n"
    job = write_job(
        tmp_path,
        files,
        data={"aggregate": aggregate, "max_bad_rows": 1},
        columns={"time": "t", "target": "y", "features": "y"},
        window={"length": 1, "step": "1d"},
        split=NO_SPLIT,
    )
    listing, addresses = list_files(job), tuple(("localhost", port) for port in free_ports(workers))

    def work(rank):
        with joined(ClusterSpec(addresses, rank), None, job.distribution, print) as team:
            return prepare(job, listing, team).row_counts["rows"]

    with caplog.at_level("INFO", "shardfit"), ThreadPoolExecutor(workers) as pool:
        assert list(pool.map(work, range(workers))) == [7] * workers
    for said in ("Left out rows of totals (6 in all)", "Skipped ", "To choose the zone"):
        assert sum(said in message for message in caplog.messages) == 1, said
