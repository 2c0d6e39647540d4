"""Loggers whose lines begin with the level's letter, the time, the process and the place."""

import logging
from logging import CRITICAL, DEBUG, ERROR, INFO, NOTSET, WARNING

__all__ = ["CRITICAL", "DEBUG", "ERROR", "INFO", "NOTSET", "WARNING", "getLogger", "get_logger"]

_LINE = "%(levelname).1s%(asctime)s %(process)d %(pathname)s:%(funcName)s:%(lineno)d] %(message)s"
_FORMATTER = logging.Formatter(_LINE, "%m%d %H:%M:%S")


def get_logger(
    name: str | None = None,
    filename: str | None = None,
    filemode: str | None = None,
    level: int = WARNING,
) -> logging.Logger:
    """A logger to a file or to standard error. The first call for a name sets it up."""
    logger = logging.getLogger(name)
    if name is not None and not any(x.formatter is _FORMATTER for x in logger.handlers):
        handler = (
            logging.FileHandler(filename, filemode or "a", encoding="utf-8")
            if filename
            else logging.StreamHandler()
        )
        handler.setFormatter(_FORMATTER)
        logger.addHandler(handler)
        logger.setLevel(level)
    return logger


getLogger = get_logger
