"""A job's lines in Cloud Logging."""

from collections import deque
from datetime import datetime, timedelta
from typing import Any

from pipeline.cloud import services
from pipeline.cloud.location import Location

LATENESS = timedelta(seconds=30)
"""Machines deliver their lines out of order, so each poll looks back this far."""


class Tail:
    def __init__(self, location: Location, job_id: str, since: datetime) -> None:
        from google.cloud.logging import Client

        self.errors: deque[str] = deque(maxlen=100)
        self._location = location
        self._filter = f'resource.type="ml_job" AND resource.labels.job_id="{job_id}"'
        self._since = since
        self._printed: dict[str, datetime] = {}
        with services.explained("logging", location):
            self._client = Client(
                project=location.project, _use_grpc=False, **services.connection("logging")
            )

    def print_new(self) -> bool:
        """Whether there were any."""
        before = len(self._printed)
        with services.explained("logging", self._location):
            services.REPEATABLE["retry"](self._print_since)()
        found_any = len(self._printed) > before
        if found_any:
            self._since = max(self._since, max(self._printed.values()) - LATENESS)
            self._printed = {key: at for key, at in self._printed.items() if at >= self._since}
        return found_any

    def _print_since(self) -> None:
        for entry in self._client.list_entries(
            filter_=f'{self._filter} AND timestamp>="{self._since.isoformat()}"',
            order_by="timestamp asc",
            page_size=1000,
        ):
            if entry.insert_id not in self._printed:
                self._printed[entry.insert_id] = entry.timestamp
                self._print(entry)

    def _print(self, entry: Any) -> None:
        payload = entry.payload
        message = str(payload.get("message", payload) if isinstance(payload, dict) else payload)
        severity = entry.severity or "INFO"
        if severity in ("ERROR", "CRITICAL"):
            self.errors.append(message)
        task = entry.resource.labels.get("task_name", "service")
        time = f"{entry.timestamp.astimezone():%Y-%m-%d %H:%M:%S}"
        print(f"{severity:<8}{time}  {task}  {message.rstrip()}", flush=True)
