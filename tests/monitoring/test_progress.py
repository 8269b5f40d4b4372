"""What a person reads while a command runs."""

import logging
import time

from trainer.monitoring import log


def test_a_long_phase_tells_how_far_it_is_and_a_short_one_says_nothing(monkeypatch, caplog):
    caplog.set_level(logging.INFO, "shardfit")
    with log.progress("Blinking"):
        pass
    assert not caplog.messages
    monkeypatch.setattr(log, "_LINE_SECONDS", 0.01)
    with log.progress("Counting", 4, 1):
        deadline = time.monotonic() + 60
        while not caplog.messages and time.monotonic() < deadline:
            time.sleep(0.01)
    assert caplog.messages[0].startswith("Counting: 25% after ")


def test_each_warning_is_collected_once(caplog):
    with log.collected_warnings() as warnings:
        for message in ("One.", "Two.", "One."):
            log.warning(message)
        log.info("Three.")
    log.warning("Four.")
    assert warnings == ["One.", "Two."]
