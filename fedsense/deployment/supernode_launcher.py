"""Usage: supernode_launcher.py FLOWER_SUPERNODE_SCRIPT --host=HOST --port=PORT OPTIONS...

Runs Flower's SuperNode so that it replies to every request, even after a link outage or a crash of its ClientApp.
"""

import argparse
import os
import runpy
import ssl
import sys
from functools import partial

import httpx
from flwr.supercore.exit.exit_handler import trigger_exit_handlers
from flwr.supercore.retry import RetryInvoker, make_simple_http_retry_invoker
from flwr.supernode import fleet_http_connection, start_client_internal

from fedsense.deployment.request_handler import handle_request
from fedsense.processes import get_script_path


def create_retry_invoker() -> RetryInvoker:
    """Return Flower's retry policy, extended to TLS connections that time out or are closed unexpectedly.

    Flower treats any error that mentions SSL as a certificate error, and drops the reply that it was sending.
    """
    invoker = make_simple_http_retry_invoker()
    is_fatal_to_flower = invoker.should_giveup
    assert is_fatal_to_flower is not None

    def is_fatal(error: Exception) -> bool:
        if isinstance(error, httpx.TimeoutException) or _is_caused_by_tls_eof(error):
            return False
        return is_fatal_to_flower(error)

    invoker.should_giveup = is_fatal
    return invoker


def _is_caused_by_tls_eof(error: BaseException | None) -> bool:
    """Return whether `error` or an exception in its chain is a TLS connection that was closed unexpectedly."""
    while error is not None:
        if isinstance(error, ssl.SSLEOFError):
            return True
        error = error.__cause__ or error.__context__  # httpcore raises `from None`, which keeps only the context
    return False


def main() -> None:
    del sys.argv[0]
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--host", required=True)
    parser.add_argument("--port", required=True)
    options, _ = parser.parse_known_args()
    client_app_command = [
        get_script_path("flwr-clientapp"),
        f"--runtime-api-address={options.host}:{options.port}",
        f"--parent-pid={os.getpid()}",
        "--insecure",
    ]
    vars(fleet_http_connection)["make_simple_http_retry_invoker"] = create_retry_invoker
    vars(start_client_internal)["_push_messages"] = partial(handle_request, client_app_command)
    sys.argv.append("--isolation=process")  # no SuperExec: handle_request starts the ClientApp
    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    finally:
        # After an error in its main loop Flower leaves its HTTP thread running, so the node would never restart.
        trigger_exit_handlers(run_before_force_exit=False)


if __name__ == "__main__":
    main()
