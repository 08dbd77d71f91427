"""Keeps the counts of jobs by category, by log and by cluster. They are added up here, and written once a commit."""

import math
from collections.abc import Mapping

from msgspec import Struct

from monitor.model.ids import ClusterId, cluster_order
from monitor.store.writes import BulkInsert, Write

# The ids of a category and of a log set, and a cluster. They are the finest division that jobs are counted in.
CountKey = tuple[int, int, ClusterId]

_ADD = """ON CONFLICT ({key}) DO UPDATE SET jobs = jobs + excluded.jobs,
    earliest = min(earliest, excluded.earliest), latest = max(latest, excluded.latest)"""
_ADD_TO_CLUSTERS = "INSERT INTO cluster_counts VALUES {} " + _ADD.format(key="category, log_set, cluster")
_ADD_TO_LOGS = "INSERT INTO log_counts VALUES {} " + _ADD.format(key="log_set, category")
_ADD_TO_CATEGORIES = (
    "INSERT INTO categories VALUES {} "
    + _ADD.format(key="id")
    + ", lowest_cluster = min(lowest_cluster, excluded.lowest_cluster)"
    + ", first_stored_at = min(first_stored_at, excluded.first_stored_at)"
)
_LABELS = 11


class CountChange(Struct, gc=False):
    """How many jobs a count gains, and the earliest and the latest `since` among those that were added to it."""

    jobs: int = 0
    earliest: float = math.inf
    latest: float = -math.inf


class CountChanges(dict[CountKey, CountChange]):
    """What one commit changes in the counts. Any key can be looked up, and starts with no change."""

    def __missing__(self, key: CountKey) -> CountChange:
        change = self[key] = CountChange()
        return change

    def writes(self, labels: Mapping[int, tuple[object, ...]], first_stored_at: float) -> list[Write]:
        """Returns the writes. `labels` has the columns from `source` on of each category that gains a job."""
        if not self:
            return []
        by_log: dict[tuple[int, int], CountChange] = {}
        by_category: dict[int, CountChange] = {}
        lowest: dict[int, ClusterId] = {}
        for (category, log_set, cluster), change in self.items():
            _add(by_log.setdefault((log_set, category), CountChange()), change)
            _add(by_category.setdefault(category, CountChange()), change)
            lowest[category] = min(lowest.get(category, cluster), cluster, key=cluster_order)
        categories = [
            (id, *_columns(change), lowest[id], first_stored_at, *labels.get(id, [None] * _LABELS))
            for id, change in by_category.items()
        ]
        writes: list[Write] = [
            BulkInsert.of_rows(_ADD_TO_CATEGORIES, categories),
            BulkInsert.of_rows(_ADD_TO_LOGS, [(*key, *_columns(change)) for key, change in by_log.items()]),
            BulkInsert.of_rows(_ADD_TO_CLUSTERS, [(*key, *_columns(change)) for key, change in self.items()]),
        ]
        for table in ("categories", "log_counts", "cluster_counts"):
            writes.append((f"DELETE FROM {table} INDEXED BY empty_{table} WHERE jobs = 0", [()]))
        return writes


def _add(total: CountChange, change: CountChange) -> None:
    total.jobs += change.jobs
    total.earliest, total.latest = min(total.earliest, change.earliest), max(total.latest, change.latest)


def _columns(change: CountChange) -> tuple[int, float, float]:
    return change.jobs, change.earliest, change.latest
