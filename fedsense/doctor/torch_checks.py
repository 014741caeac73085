"""Checks of torch, CUDA and torchvision."""

from collections.abc import Iterator

from fedsense.doctor.check_result import CheckResult
from fedsense.doctor.probe_runner import run_probe

TIMEOUT_S = 120.0  # the first import from a memory card is slow


def check_torch(is_jetson: bool) -> Iterator[CheckResult]:
    """Run the torch probe, and return the results for torch, CUDA and torchvision."""
    return evaluate_torch_probe(run_probe("torch", timeout_s=TIMEOUT_S), is_jetson)


def evaluate_torch_probe(probe_results: dict[str, str], is_jetson: bool) -> Iterator[CheckResult]:
    """Convert the output of `probe_torch` to check results. A missing key means that its step was not completed."""
    source = "for this JetPack, as docs/jetson.md says" if is_jetson else "as https://pytorch.org/get-started says"
    reinstall_fix = f"Install torch and torchvision together, {source}."
    if "cuda" in probe_results:
        yield _evaluate_build(probe_results, is_jetson, reinstall_fix)
        yield _evaluate_cuda(probe_results, is_jetson, reinstall_fix)
    else:
        yield CheckResult("torch", "FAILED", f"cannot be imported: {probe_results['error']}", reinstall_fix)
    yield _evaluate_torchvision(probe_results, reinstall_fix)


def _evaluate_build(probe_results: dict[str, str], is_jetson: bool, reinstall_fix: str) -> CheckResult:
    version = probe_results["torch"]
    if probe_results["cuda"]:
        return CheckResult("torch", "ok", f"{version}, built for CUDA {probe_results['cuda']}")
    detail = f"{version}, built without CUDA"
    if is_jetson:
        return CheckResult("torch", "FAILED", f"{detail}, so the Jetson's GPU is unused", reinstall_fix)
    return CheckResult("torch", "ok", detail)


def _evaluate_cuda(probe_results: dict[str, str], is_jetson: bool, reinstall_fix: str) -> CheckResult:
    gpu_name = probe_results.get("gpu")
    if "torch_device" not in probe_results:
        detail = f"a small computation on {gpu_name or 'this machine'} failed: {probe_results['error']}"
        fix = f"Stop other users of the GPU and try again. If the error persists: {reinstall_fix}"
        return CheckResult("CUDA", "FAILED", detail, fix)

    detail = f"a convolution and a product ran on {gpu_name}" if gpu_name else "torch finds no GPU"
    warning_text = probe_results["warning_text"]
    if warning_text:
        detail += f"; torch warns: {warning_text}"
    if is_jetson and probe_results["cuda"] and not gpu_name:
        fix = (
            "Add this user to the groups video and render, unset CUDA_VISIBLE_DEVICES, and start a container with "
            f"`--runtime nvidia`. If the error persists: {reinstall_fix}"
        )
        return CheckResult("CUDA", "FAILED", detail, fix)
    if warning_text:
        fix = f"The build must support both the GPU and its driver. {reinstall_fix}"
        return CheckResult("CUDA", "warning", detail, fix)
    if gpu_name:
        return CheckResult("CUDA", "ok", detail)
    return CheckResult("CUDA", "skipped", f"{detail}, so training uses the CPU")


def _evaluate_torchvision(probe_results: dict[str, str], reinstall_fix: str) -> CheckResult:
    if "torchvision" in probe_results:
        detail = f"{probe_results['torchvision']}; its NMS ran on {probe_results['torch_device']}"
        return CheckResult("torchvision", "ok", detail)
    if "torch_device" in probe_results:
        fix = f"torchvision is missing, or was built for another torch. {reinstall_fix}"
        return CheckResult("torchvision", "FAILED", f"NMS failed: {probe_results['error']}", fix)
    return CheckResult("torchvision", "skipped", "requires a working torch")
