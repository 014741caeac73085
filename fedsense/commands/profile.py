"""The `fedsense profile` command, which replaces a mission's assumed values by measurements."""

from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from fedsense.commands.profile_config import DetectorProfileConfig, ProfileConfig
from fedsense.commands.profile_curve_report import build_curve_output
from fedsense.commands.profile_mission import add_learning_curve, select_mission
from fedsense.commands.profile_output import ProfileOutput, write_profile
from fedsense.commands.profile_runs import RunSet, read_runs
from server_app.config.composition import OVERRIDDEN_KEYS_KEY, validate_config
from server_app.inputs.fingerprints import fingerprint_inputs, use_imported_modules
from server_app.inputs.record import write_fingerprints
from server_app.output.directory import OutputDirectory
from strategies.errors import BadInputError, convert_input_errors
from uav.planning import load_mission
from uav.problem.learning_curve_fit import LearningCurveFit

_DETECTOR_KEYS = DetectorProfileConfig.model_fields.keys() - ProfileConfig.model_fields.keys()


def run_profile(composed: DictConfig) -> Path:
    """Take the measurements, write the profiled mission and its report, and return the output directory."""
    config = _load_config(composed)
    outputs: list[ProfileOutput] = []
    mission_values = config.mission
    if config.runs:
        with convert_input_errors("runs"):
            run_set = read_runs(config.runs)
        fit = _fit_learning_curve(run_set)
        with convert_input_errors("mission"):
            mission_values = select_mission(run_set, config.mission, composed.get(OVERRIDDEN_KEYS_KEY, ()))
            config = config.model_copy(update={"mission": mission_values})
            mission_values = add_learning_curve(mission_values, run_set, fit.curve)
            load_mission(mission_values)  # raises if the mission is invalid
        outputs.append(build_curve_output(run_set, fit))

    fingerprints = fingerprint_inputs(config.model_dump(mode="json", exclude={"runs"}))
    if isinstance(config, DetectorProfileConfig):
        from fedsense.commands.profile_detector import profile_detector  # loads torch and Ultralytics

        mission_values, detector_output = profile_detector(config, mission_values)
        outputs.insert(0, detector_output)
    directory = OutputDirectory.create(config)
    write_fingerprints(directory.path, use_imported_modules(fingerprints))
    write_profile(directory, mission_values, outputs)
    return directory.path


def _load_config(composed: DictConfig) -> ProfileConfig:
    """Return a DetectorProfileConfig if there is a detector to measure. Otherwise its keys are dropped."""
    config_values = composed.copy()
    OmegaConf.set_struct(config_values, False)
    config_values.pop(OVERRIDDEN_KEYS_KEY, None)
    with convert_input_errors():
        inputs = {key: OmegaConf.select(composed, key) for key in ("runs", "model.checkpoint", "measurements")}
    if inputs["model.checkpoint"] or inputs["measurements"] is not None:
        from fedsense.commands.profile_detector import load_detector_config  # loads torch and Ultralytics

        return load_detector_config(config_values)
    if inputs["runs"] is None:
        raise BadInputError(
            "give a trained detector as model.checkpoint=FILE, your own measurements=FILE.csv, or runs=DIRECTORY"
        )
    for key in _DETECTOR_KEYS:
        config_values.pop(key, None)
    return validate_config(config_values, ProfileConfig)


def _fit_learning_curve(run_set: RunSet) -> LearningCurveFit:
    try:
        return LearningCurveFit.from_observations(run_set.observations, run_set.uav_count)
    except ValueError as error:
        raise BadInputError(f"runs: {error}{run_set.describe_skipped_runs()}") from error
