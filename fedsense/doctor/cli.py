"""Parses the arguments, runs the checks and prints each result as soon as it is available."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

from fedsense.doctor.check_result import CheckResult
from fedsense.doctor.connectivity import ServerEndpoint, check_connection, read_server_endpoint
from fedsense.doctor.device_checks import check_camera, check_device, parse_camera
from fedsense.doctor.host_checks import check_disk, check_jetson, check_python, detect_jetson
from fedsense.doctor.torch_checks import check_torch


def main(arguments: list[str]) -> int:
    """Run the checks, and return the exit status: 0 if none failed, 1 if one did, 2 for bad input."""
    try:
        options = _build_parser().parse_args(arguments)
        camera = None if options.camera is None else parse_camera(options.camera)
        endpoint = None if options.node_directory is None else read_server_endpoint(options.node_directory)
    except SystemExit as system_exit:  # argparse has printed its help or a usage error
        return 2 if system_exit.code else 0
    except (ValueError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2

    exit_status = 0
    for result in _run_checks(options.node_directory or Path(), camera, endpoint):
        print(result, flush=True)
        if result.status == "FAILED":
            exit_status = 1
    return exit_status


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fedsense doctor", description="Checks that this machine can be a node, and suggests a fix for each fault."
    )
    parser.add_argument(
        "node_directory",
        nargs="?",
        type=Path,
        metavar="NODE_DIRECTORY",
        help="made by `fedsense fleet init`; without it, nothing is contacted",
    )
    parser.add_argument("--camera", metavar="INDEX|FILE", help="read one frame from this camera or video")
    return parser


def _run_checks(directory: Path, camera: str | None, endpoint: ServerEndpoint | None) -> Iterator[CheckResult]:
    jetson = detect_jetson()
    yield check_python(sys.version_info[:3])
    yield check_jetson(jetson)
    yield from check_torch(is_jetson=jetson is not None)
    yield from check_camera(camera)
    yield check_disk(directory)
    if endpoint is None:
        yield CheckResult("link", "skipped", "pass a node directory to check it")
    else:
        yield from check_device(directory)
        yield check_connection(endpoint)
