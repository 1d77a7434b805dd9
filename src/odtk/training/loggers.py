"""Sending training figures to TensorBoard and to a URL."""

import http.client
import logging
import queue
import threading
import time
import urllib.parse
import urllib.request
from pathlib import Path

from odtk.errors import option, require

logger = logging.getLogger(__name__)

# NVIDIA's ODTK posts these under other names than it gives TensorBoard, and dashboards depend on both.
_POSTED_AS = {"focal_loss": "focal loss", "box_loss": "box loss", "learning_rate": "lr"}
_POST_SECONDS, _CLOSING_SECONDS = 5, 2
_MAX_WAITING = 1000  # figures. More are dropped


class MetricLoggers:
    """Posting happens in a thread of its own, so a slow or dead server never holds up training."""

    def __init__(self, logdir: Path | None = None, url: str | None = None) -> None:
        self.writer = require("torch.utils.tensorboard", "tensorboard").SummaryWriter(str(logdir)) if logdir else None
        self.forms: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.poster = threading.Thread(target=self._post, args=(url,), daemon=True) if url else None
        if self.poster:
            self.poster.start()

    def _post(self, url: str) -> None:
        warned = False
        for form in iter(self.forms.get, b""):
            try:
                urllib.request.urlopen(url, form, timeout=_POST_SECONDS).close()
            except (OSError, ValueError, http.client.HTTPException) as error:
                if not warned:
                    logger.warning(
                        f"{option('post_metrics')}: the server did not take a figure ({error}); training goes on"
                    )
                warned = True

    def record(self, iteration: int, figures: dict[str, float]) -> None:
        for name, value in figures.items():
            if self.writer:
                self.writer.add_scalar(name, value, iteration)
            if self.poster and self.forms.qsize() < _MAX_WAITING:
                form = {"time": time.time_ns(), "metric": _POSTED_AS.get(name, name), "value": value}
                self.forms.put(urllib.parse.urlencode(form).encode())

    def close(self) -> None:
        if self.writer:
            self.writer.close()
        if self.poster:
            self.forms.put(b"")
            self.poster.join(_CLOSING_SECONDS)
