"""The `seqlane` logger. Until the app sets up logging, Python prints its warnings on stderr.

Records hold ids, reasons, exit statuses and redacted error messages. They never hold a sidecar's
stderr, a prompt or a reply.
"""

import logging

log = logging.getLogger("seqlane")
