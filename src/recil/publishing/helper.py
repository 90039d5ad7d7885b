"""The process through which `IsolatedPublisher` uploads. Requests and replies are lines of JSON."""

import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from recil.errors import RecilError, reason_for
from recil.publishing.publisher import check_store
from recil.publishing.upload import upload
from recil.runs.folder import Run
from recil.runs.results import Results
from recil.runs.tracking.store import Store


def main() -> None:
    replies = sys.stdout
    sys.stdout = sys.stderr  # so that no library prints among the replies
    for line in sys.stdin:
        reply = _answer(json.loads(line))
        replies.write(json.dumps(reply) + "\n")
        replies.flush()


def _answer(request: dict[str, Any]) -> dict[str, Any]:
    """Open the store that a request links to, or upload the run that it holds."""
    if "link" in request:
        with suppress(RecilError):  # the first upload reports it
            check_store(request["link"])
        return {}
    try:
        run = Run(Path(request["folder"]), Results.model_validate_json(request["results"]))
        return upload(Store(run.results.mlflow or {}), run)._asdict()
    except RecilError as error:
        return {"fault": error.cause}
    except Exception as error:  # the next upload may succeed
        return {"fault": reason_for(error)}


if __name__ == "__main__":
    main()
