"""recil's loggers. The library never prints; the command shows what these receive."""

import logging

# Warnings, and at INFO what recil is doing.
log = logging.getLogger("recil")
# At INFO, results that arise while work goes on, such as each task's figures.
result_log = log.getChild("results")
# The state of long work: at INFO once a minute, and at DEBUG often enough to draw a bar.
progress_log = log.getChild("progress")
