"""Decides how long a real UAV waits for images in a round of the accumulate schedule, and stores them meanwhile."""

import math
import time
from dataclasses import dataclass

from client_app.device.sample_store import DeviceStore
from client_app.device.uav_image_source import UavImageSource, compute_poll_interval_s
from strategies.protocol.uav_messages import CapturePlan

# Assumed. With fewer of the planned images, the pilot may not have launched yet, or may launch again.
_COMPLETE_FLIGHT_FRACTION = 0.75


@dataclass(frozen=True)
class WaitRule:
    """A round waits until `expected_count` images are stored, for at most `timeout_s`, or until the idle timeout."""

    expected_count: int
    timeout_s: float
    capture_plan: CapturePlan

    def get_idle_timeout_s(self, stored_count: int) -> float:
        """Return the waiting time without a new image, summed over rounds, after which the flight counts as ended."""
        if not stored_count:
            return math.inf
        if stored_count < _COMPLETE_FLIGHT_FRACTION * self.capture_plan.image_count:
            return self.timeout_s
        return min(self.capture_plan.flight_time_s, self.timeout_s)


def accumulate_images(
    source: UavImageSource, store: DeviceStore, run_id: str, round_number: int, rule: WaitRule
) -> list[str]:
    """Store every image that has arrived, or that arrives while `rule` makes the round wait. Return warnings.

    The idle time is a mark in the store, since each round runs in a new process. It is a duration and not a timestamp,
    since a board's wall clock may jump. The store is not locked between polls.
    """
    idle_key = f"idle_s {run_id}"
    store.merge_later_batches(run_id, round_number)  # the server has no record of them if it resumed before them
    stored_count = store.summarise_rounds(run_id, 1, round_number).sample_count
    start_s = time.monotonic()
    with store.extend_batch(run_id, round_number) as batch:
        idle_start_s = start_s - float(batch.get_mark(idle_key) or 0)
    warnings = []
    while True:
        poll_start_s = time.monotonic()
        with store.extend_batch(run_id, round_number) as batch:
            source.ingest_all_images(batch)
            if batch.sample_count:
                batch.set_mark(idle_key, "0")
                idle_start_s = time.monotonic()
        stored_count += batch.sample_count
        warnings += batch.warnings
        now_s = time.monotonic()
        end_s = min(start_s + rule.timeout_s, idle_start_s + rule.get_idle_timeout_s(stored_count))
        if stored_count >= rule.expected_count or now_s >= end_s or batch.is_store_full():
            break
        time.sleep(min(compute_poll_interval_s(now_s - poll_start_s), end_s - now_s))
    with store.extend_batch(run_id, round_number) as batch:
        batch.set_mark(idle_key, str(now_s - idle_start_s))

    shortfall_warnings = []
    if stored_count < rule.expected_count:
        shortfall_warnings.append(f"{stored_count} of the {rule.expected_count} images planned by now are stored")
    return shortfall_warnings + source.format_label_warnings() + warnings
