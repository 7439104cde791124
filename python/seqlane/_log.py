"""The `seqlane` logger, silent by default.

Records hold ids, reasons and exit statuses, and never a sidecar's own words: its error messages
and its stderr may quote a prompt or a reply.
"""

import logging

log = logging.getLogger("seqlane")
log.addHandler(logging.NullHandler())
