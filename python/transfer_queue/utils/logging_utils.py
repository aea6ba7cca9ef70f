import logging
import os

_FORMAT = "%(asctime)s - %(levelname)s - %(name)s - %(message)s"


def get_logger(name: str, default_level: str = "WARNING") -> logging.Logger:
    """A standard logger, at the level that `TQ_LOGGING_LEVEL` names, or else at `default_level`."""
    logger = logging.getLogger(name)
    # A handler further up would print each record a second time.
    if not logger.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(logging.Formatter(_FORMAT))
        logger.addHandler(handler)
    logger.setLevel(default_level.upper())
    if level := os.environ.get("TQ_LOGGING_LEVEL", "").strip():
        try:
            logger.setLevel(int(level) if level.isdigit() else level.upper())
        except ValueError:
            logger.warning("TQ_LOGGING_LEVEL=%r names no level, so %s applies", level, default_level)
    return logger
