"""The training loop: one run, from its config or its checkpoint to its finished run directory.

`TrainingLoop._run_rounds` is the loop, and `TrainingLoop._run_round` is one round.
"""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import torch
from flwr.app import ConfigRecord
from flwr.serverapp import Grid

from learning import weights
from server_app.checkpoint import WEIGHTS_KEY, Checkpoint, CheckpointSchedule
from server_app.config.run_config import RunConfig, UavConfig
from server_app.deployment import RecordedNodes
from server_app.inputs.fingerprints import fingerprint_inputs, include_data_changes, use_imported_modules
from server_app.inputs.record import Fingerprints, read_fingerprints, require_unchanged, write_fingerprints
from server_app.output.directory import CHECKPOINT_FILE, EVENTS_FILE, JOURNAL_FILE, REPORT_FILE, STOP_FILE
from server_app.output.event_log import EventLog
from server_app.output.history import RunHistory, clear_history, extend_journal_crc32
from server_app.output.run_directory import RunDirectory
from server_app.reports.escaping import escape_single_line
from server_app.reports.progress_bar import show_progress
from server_app.reports.run_report import write_run_report
from server_app.tasks.base import BYTES_COLUMNS, RoundRecord
from server_app.tasks.factory import create_task
from server_app.unverified_checkpoint import check_plausibility
from strategies.common.gc_tuning import restore_gc_threshold
from strategies.coordination.node_registry import NodeEvent, NodeRegistry
from strategies.errors import BadInputError, DivergedError, convert_input_errors
from strategies.protocol.messages import from_record, to_record

_CUMULATIVE_COLUMNS = ("energy_j", "mission_time_s", *BYTES_COLUMNS)


class TrainingLoop:
    """Runs the rounds of a Task, and records them. The constructor validates all input and writes nothing.

    Args:
        registry: The nodes of a deployed run, or None in a simulation.
        startup_events: The events of node discovery, which are logged before the first round.
    """

    def __init__(
        self, config: RunConfig, registry: NodeRegistry | None = None, startup_events: Sequence[NodeEvent] = ()
    ) -> None:
        if RecordedNodes.from_resumed_run(config) and not registry:
            raise BadInputError("resume: the run uses real devices; resume it with `fedsense fleet run`")
        self._config = config
        self._startup_events = list(startup_events)
        self._latest_values: dict[str, float] = {}  # the latest value of each column of rounds.csv
        self._journal_crc32 = 0
        self._start_time_s = 0.0  # the `perf_counter` time at which `wall_s` is 0
        # Of a resumed run.
        self._recorded_fingerprints: Fingerprints | None = None
        self._recorded_events: bytes | None = None
        self._history: RunHistory | None = None

        fingerprints = fingerprint_inputs(config.model_dump(mode="json"))
        checkpoint = None
        if config.resume:
            with convert_input_errors("resume"):
                checkpoint = Checkpoint.read(RunDirectory(config.resume))
                self._recorded_fingerprints = read_fingerprints(config.resume)
                require_unchanged(self._recorded_fingerprints or {}, fingerprints)

        self.task = create_task(config, checkpoint.decided if checkpoint else {}, registry)
        self._global_arrays = to_record(weights.flatten_state(self.task.model).numpy())
        self._fingerprints = use_imported_modules(fingerprints)  # the task has imported the user's modules by now
        if config.resume:
            directory = RunDirectory(config.resume)
            with convert_input_errors("resume"):
                require_unchanged(self._recorded_fingerprints or {}, self._fingerprints)
                self._recorded_events = EventLog(directory).read_normalised()
                if checkpoint:
                    self._restore_checkpoint(directory, checkpoint)

    def run(self, grid: Grid) -> Path:
        """Run the remaining rounds on `grid`, and return the run directory.

        After an error or an interrupt too, the directory holds the status, the finished rounds and the latest model.
        """
        directory = RunDirectory(self._config.resume) if self._config.resume else RunDirectory.create(self._config)
        with directory.lock_for_writing():
            if directory.is_complete():
                print(f"The run in {escape_single_line(directory.path)} is already complete.")
            else:
                self._prepare_directory(directory)
                self._print_header(directory)
                self._train_and_report(grid, directory)
            for name in (CHECKPOINT_FILE, JOURNAL_FILE):
                (directory.path / name).unlink(missing_ok=True)
        return directory.path

    def _train_and_report(self, grid: Grid, directory: RunDirectory) -> None:
        summary = self.task.summary
        try:
            self._write_results(directory)
            self._run_rounds(grid, directory)
            if isinstance(self._config, UavConfig):
                write_fingerprints(directory.path, include_data_changes(self._fingerprints, self._config.data))
            summary.status = "completed"
        except Exception as error:
            summary.status = "diverged" if isinstance(error, DivergedError) else "failed"
            summary.error = str(error) or None
            raise
        except BaseException:
            summary.status = "interrupted"
            raise
        finally:
            self._write_results(directory)
            write_run_report(directory, self.task, from_record(self._global_arrays), self._config.wire_bits)

    def _run_rounds(self, grid: Grid, directory: RunDirectory) -> None:
        task = self.task
        schedule = CheckpointSchedule(self._config.checkpoint_s)
        self._start_time_s = time.perf_counter() - self._latest_values.get("wall_s", 0)
        restore_gc_threshold()
        event_log = EventLog(directory)
        event_log.append_events(task.summary.rounds, self._startup_events)

        with show_progress(task.rounds) as update_progress:
            for round_number in range(task.summary.rounds + 1, task.rounds + 1):
                if (directory.path / STOP_FILE).exists():
                    raise KeyboardInterrupt
                # Nodes return their state with their replies, so a checkpoint is decided on before its round.
                is_checkpoint_round = round_number < task.rounds and schedule.is_due()
                if is_checkpoint_round:
                    task.strategy.request_client_state()
                with schedule.time_round():
                    record = self._run_round(round_number, grid, directory, event_log)
                    update_progress(round_number, task.format_progress(self._latest_values))
                if is_checkpoint_round:
                    with schedule.time_checkpoint():
                        self._write_checkpoint(directory, record)

    def _run_round(
        self, round_number: int, grid: Grid, directory: RunDirectory, event_log: EventLog
    ) -> dict[str, float]:
        """Run one round, append it to the tables and the journal, and return its row of rounds.csv."""
        task = self.task
        strategy = task.strategy

        # Call the policy, exchange the messages, then validate and aggregate the replies.
        messages = strategy.configure_train(round_number, self._global_arrays, ConfigRecord(), grid)
        try:
            replies = strategy.exchange_messages(messages)
            arrays, metrics = strategy.aggregate_train(round_number, replies)
        finally:
            event_log.append_events(round_number, strategy.get_events())
        assert arrays is not None
        task.record_round(round_number)

        # Evaluate the new model.
        record = dict(cast(RoundRecord, metrics))
        for column in _CUMULATIVE_COLUMNS:
            if column in record:
                record[column] += self._latest_values.get(column, 0)
        if self._is_evaluation_round(round_number):
            record[task.metric_name] = task.evaluate_model(from_record(arrays))
        record["round"] = round_number
        record["wall_s"] = round(time.perf_counter() - self._start_time_s, 5)

        # Record the round.
        directory.append_round(task.round_columns, record, task.device_columns, task.get_device_rows())
        journal_entry = strategy.serialise_round()
        directory.append_journal_entry(journal_entry)
        self._journal_crc32 = extend_journal_crc32(self._journal_crc32, journal_entry)
        self._global_arrays = arrays
        self._latest_values |= record
        self._update_summary(record)
        return record

    def _is_evaluation_round(self, round_number: int) -> bool:
        interval = self._config.eval_every
        return round_number == self.task.rounds or (interval > 0 and round_number % interval == 0)

    def _update_summary(self, record: RoundRecord) -> None:
        summary = self.task.summary
        summary.rounds = int(record["round"])
        for column in type(summary).model_fields.keys() & self.task.round_columns:
            setattr(summary, column, record.get(column))

    def _write_checkpoint(self, directory: RunDirectory, record: dict[str, float]) -> None:
        checkpoint = Checkpoint(
            record=record,
            latest=self._latest_values,
            decided=self.task.get_initial_state(),
            journal_crc32=self._journal_crc32,
            arrays=self.task.strategy.get_state() | {WEIGHTS_KEY: from_record(self._global_arrays)},
        )
        checkpoint.write(directory)
        self._write_results(directory)

    def _restore_checkpoint(self, directory: RunDirectory, checkpoint: Checkpoint) -> None:
        """Replay the journal up to the checkpoint's round, then load the checkpoint's arrays."""
        task = self.task
        strategy_state = dict(checkpoint.arrays)
        global_weights = strategy_state.pop(WEIGHTS_KEY)
        initial_weights = from_record(self._global_arrays)
        if global_weights.shape != initial_weights.shape:
            raise ValueError(
                f"the checkpoint has {global_weights.size:,} weights, "
                f"but the config and data give a model with {initial_weights.size:,}"
            )
        if checkpoint.journal_crc32 is None:
            check_plausibility(directory.path / CHECKPOINT_FILE, checkpoint, task, initial_weights)

        self._history = RunHistory.read(directory, checkpoint, task, self._config.devices)
        self._journal_crc32 = self._history.journal_crc32
        for round_number, journal_entry in enumerate(self._history.read_journal(), start=1):
            task.strategy.replay_round(round_number, journal_entry)
            task.record_round(round_number)
        task.strategy.restore_state(strategy_state)
        self._global_arrays = to_record(global_weights)
        self._latest_values = dict(checkpoint.latest)
        self._update_summary(checkpoint.record)

    def _prepare_directory(self, directory: RunDirectory) -> None:
        """Record the inputs, and make the tables and the journal ready for the next round's rows."""
        if self._config.resume:
            for name in (REPORT_FILE, STOP_FILE):
                (directory.path / name).unlink(missing_ok=True)
        self.task.write_initial_files(directory)
        if self._recorded_fingerprints is None:
            write_fingerprints(directory.path, self._fingerprints)
            if self._history and self._fingerprints:
                print(f"The run has no record of {', '.join(self._fingerprints)}, which is assumed to be unchanged.")
        if self._recorded_events:
            directory.write_file(EVENTS_FILE, self._recorded_events, durable=True)
        if self._history:
            self._history.write(directory)
            self._history = None  # releases the checkpoint's arrays
        else:
            clear_history(directory)
            directory.write_table_headers(self.task.round_columns, self.task.device_columns)

    def _print_header(self, directory: RunDirectory) -> None:
        title = escape_single_line(self.task.description)
        if self._config.resume:
            title += f", resumed after round {self.task.summary.rounds}"
        print(f"{title}\nRun folder: {escape_single_line(directory.path)}", flush=True)

    def _write_results(self, directory: RunDirectory) -> None:
        """Write the current model, the task's files and the summary."""
        global_weights = from_record(self._global_arrays)
        directory.write_model(weights.unflatten_state(torch.from_numpy(global_weights), self.task.model.state_dict()))
        self.task.write_files(directory, global_weights)
        directory.write_summary(self.task.summary)
