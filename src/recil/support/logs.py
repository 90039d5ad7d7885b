"""recil's loggers. The library never prints; the command shows what these receive."""

import logging

# Receives warnings and, at INFO, what recil is doing.
log = logging.getLogger("recil")
# Receives intermediate results at INFO, such as each task's figures.
result_log = log.getChild("results")
# Receives progress reports: at INFO once a minute, and at DEBUG often enough to draw a bar.
progress_log = log.getChild("progress")
