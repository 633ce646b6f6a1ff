"""Serve a model over HTTP, with a page to try it on."""

from argparse import ArgumentParser, Namespace

from frcnn.cli import options
from frcnn.cli.signals import stopping_cleanly
from frcnn.errors import SettingsError, needs_extra


def declare(parser: ArgumentParser) -> None:
    options.add(parser, "model", "device", "precision")
    parser.add_argument(
        "--host",
        default="127.0.0.1",
        help="the address to listen on (default: 127.0.0.1, this computer only)",
    )
    parser.add_argument("--port", type=int, default=8000, help="default: 8000; 0 picks a free one")


def run(arguments: Namespace) -> None:
    import socket

    with needs_extra("serve"):
        import uvicorn

        from frcnn.deploy.server.app import create_app
    from frcnn.inference.loader import load

    # Compiling would leave clients unanswered meanwhile.
    detector = load(
        arguments.model, device=arguments.device, precision=arguments.precision, compile=False
    )
    app = create_app(detector)
    host, six = arguments.host, ":" in arguments.host
    try:
        listener = socket.create_server(
            (host, arguments.port), family=socket.AF_INET6 if six else socket.AF_INET
        )
    except (OSError, OverflowError) as error:
        raise SettingsError(
            f"Cannot listen there: {error}. Choose another --host or --port."
        ) from error
    # Connections inherit this. Without it, each small answer waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(
        f"Serving on http://{f'[{host}]' if six else host}:{listener.getsockname()[1]}", flush=True
    )
    with stopping_cleanly():
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
