"""Validates the requested targets, runs them, and writes and prints their results."""

import time
from collections import Counter
from collections.abc import Mapping
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from types import ModuleType

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fedsense.comparing.figure_style import use_publication_style
from fedsense.reproduction.claims import Claim
from fedsense.reproduction.context import MISSION_GROUPS, ReproductionContext, RunVariant, get_config_group
from fedsense.reproduction.registry import TARGETS, Scale
from fedsense.reproduction.result import write_result
from server_app.config.composition import compose_config
from server_app.config.overrides import get_override_key
from server_app.reports.escaping import escape_single_line
from strategies.common.instantiation import build_component
from strategies.errors import BadInputError, convert_input_errors

_SCALE_DESCRIPTIONS = {
    "quick": "quick: the docs' figures are from the full scale, whose verdicts may differ",
    "full": "full: that of the docs' figures",
}


def reproduce_targets(names: list[str], scale: Scale, output_directory: Path, overrides: list[str]) -> None:
    """Run the named targets. All of them are validated before the first one starts.

    Args:
        overrides: The user's config overrides. If any target requires a dataset, only such targets get those of `data`.
    """
    names_requiring_data = [name for name in names if scale == "full" and TARGETS[name].required_data]
    for name in names_requiring_data:
        target = TARGETS[name]
        print(f"{name} takes about {target.full_duration}, and needs {target.required_data}", flush=True)

    contexts = {}
    for name in names:
        target_overrides = overrides
        if names_requiring_data and name not in names_requiring_data:
            target_overrides = [override for override in overrides if get_config_group(override) != "data"]
        contexts[name] = ReproductionContext(scale, output_directory / f"{name}-{scale}", target_overrides)

    for name, context in contexts.items():
        try:
            _validate_target(import_target(name), context)
        except BadInputError as error:
            raise BadInputError(f"{name}: {error}") from error
    for name, context in contexts.items():
        _run_target(name, context)


def import_target(name: str) -> ModuleType:
    return import_module(f"{__package__}.{TARGETS[name].module}")


def _validate_target(module: ModuleType, context: ReproductionContext) -> None:
    if hasattr(module, "build_variants"):
        _validate_training_target(module, context)
    else:
        _validate_planning_target(context)


def _validate_planning_target(context: ReproductionContext) -> None:
    for override in context.overrides:
        if get_config_group(override) not in (*MISSION_GROUPS, "hydra"):
            key = get_override_key(override)
            raise BadInputError(f"{key}: this target only plans, so it takes only mission and drone keys")
    context.load_mission_values()


def _validate_training_target(module: ModuleType, context: ReproductionContext) -> None:
    """Check that the user overrides no key that the target varies, that each config is valid and the data loads."""
    from server_app.config.run_config import load_run_config  # imports torch

    with convert_input_errors("mission"):
        variants: Mapping[str, RunVariant] = module.build_variants(context)

    override_counts = Counter(override for variant in variants.values() for override in variant.overrides.split())
    varied_keys = {get_override_key(override) for override, count in override_counts.items() if count < len(variants)}
    reserved_keys = {"seed", "out", "resume"} | varied_keys
    conflicting_keys = reserved_keys & set(map(get_override_key, context.overrides))
    if conflicting_keys:
        raise BadInputError(f"{min(conflicting_keys)}: this target sets it for each of its runs")

    configs = [load_run_config(compose_config(context.list_run_overrides(variant))) for variant in variants.values()]
    build_component("data", configs[0].data, object)


def _run_target(name: str, context: ReproductionContext) -> None:
    print(f"\n{name}, at the {context.scale} scale", flush=True)
    with convert_input_errors("--out"):
        context.output_directory.mkdir(parents=True, exist_ok=True)
    start_s = time.perf_counter()
    summary_fields = {
        "Scale": _SCALE_DESCRIPTIONS[context.scale],
        "Overrides": " ".join(context.overrides) or "none",
        "Version": f"fedsense {version('fedsense')}",
    }
    with use_publication_style():
        with convert_input_errors(name):
            result = import_target(name).reproduce(context)
        report_file = write_result(result, context.output_directory, TARGETS[name].title, context.scale, summary_fields)
    _print_claims(result.claims)
    print(f"Data: {escape_single_line(result.data_description)}")
    print(f"Wrote {escape_single_line(report_file)} in {time.perf_counter() - start_s:,.0f} s", flush=True)


def _print_claims(claims: list[Claim]) -> None:
    table = Table("claim", "our result", "criterion", "verdict", box=box.HORIZONTALS, show_lines=True, pad_edge=False)
    for claim in claims:
        cells = [f"{claim.text} ({claim.source})", *claim.evaluation]
        table.add_row(*map(Text, cells))
    Console().print(table)
