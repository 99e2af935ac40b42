"""How each of our commands ends on a failure that we expect."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from pipeline.errors import Failure


@contextmanager
def exit_on_failure() -> Iterator[None]:
    try:
        yield
    except (Failure, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_status if isinstance(error, Failure) else 1)
