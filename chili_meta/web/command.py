"""`chili-meta serve`."""

import ipaddress
import mimetypes
import secrets
import socket
from contextlib import ExitStack
from pathlib import Path

from chili_meta.encoders.precision import describe_device
from chili_meta.errors import UserError, require_extra
from chili_meta.field.options import field_parser
from chili_meta.output.overwrite import find_available_path
from chili_meta.runs.layers import model_in
from chili_meta.web.directory import UnrelatedModelError, open_directory
from chili_meta.web.labeling import LabelingService

DEFAULT_DIRECTORY = Path("runs/field")


def serve(args: list[str]) -> None:
    parser = field_parser("serve", "Open a page for diagnosing and teaching.")
    parser.add_argument(
        "model", metavar="MODEL", type=Path, nargs="?", help="a model to start from; it is never changed"
    )
    parser.add_argument("--host", default="127.0.0.1", help="0.0.0.0 lets phones on the same Wi-Fi in, by a QR code")
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument(
        "--out", metavar="DIR", type=Path, help="the folder for photos and labels: runs/field, or one for each crop"
    )
    options = parser.parse_args(args)
    require_extra("web", "fastapi", "ifaddr", "python_multipart", "segno", "uvicorn")
    import uvicorn

    from chili_meta.web.app import create_app
    from chili_meta.web.guard import LOOPBACK

    with ExitStack() as stack:
        listener = stack.enter_context(listen(options.host, options.port))
        model_path = options.model and model_in(options.model)
        if options.out:
            service = stack.enter_context(open_directory(options.out.expanduser(), model_path, options.device))
        else:
            service = open_default_directory(stack, model_path, options.device)
        token = None if options.host in LOOPBACK else secrets.token_urlsafe(16)
        print(describe_device(service.samples.basis.encoder.device), *service.state.warnings, sep="\n")
        print(f"Photos, labels and the model are kept in {service.store.directory}.")
        announce(options.host, listener.getsockname()[1], token)
        mimetypes.add_type("text/javascript", ".js")  # Windows may call it plain text, which browsers do not run.
        config = uvicorn.Config(create_app(service, token), log_level="warning", access_log=False)
        uvicorn.Server(config).run([listener])


def open_default_directory(stack: ExitStack, model_path: Path | None, device: str) -> LabelingService:
    """Open the first of runs/field, runs/field-2 and so on that is new or belongs to the model."""
    unrelated: list[Path] = []
    while True:
        directory = find_available_path(DEFAULT_DIRECTORY, Path.is_dir, reserved=unrelated)
        try:
            return stack.enter_context(open_directory(directory, model_path, device))
        except UnrelatedModelError:
            print(f"{directory} holds the photos of another model, so it stays as it is.")
            unrelated.append(directory)


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise UserError(f"Cannot listen on {host}, port {port}: {error}. Choose another --port or --host.") from error


def announce(host: str, port: int, token: str | None) -> None:
    import segno

    hosts = own_addresses() if host in ("0.0.0.0", "::") else [f"[{host}]" if ":" in host else host]
    links = [f"http://{each}:{port}/" + f"?token={token}" * bool(token) for each in hosts]
    if token:
        segno.make(links[0]).terminal(compact=True)
        print("Scan the code with a phone on the same Wi-Fi. Anyone who has the link can use the page.")
    else:
        print("For phones on the same Wi-Fi, add --host 0.0.0.0 (with make, HOST=0.0.0.0).")
    print(f"Open {' or '.join(links)} (Ctrl-C to stop).", flush=True)


def own_addresses() -> list[str]:
    """Those that a home or phone network gives out come first."""
    import ifaddr

    found = [ipaddress.IPv4Address(ip.ip) for each in ifaddr.get_adapters() for ip in each.ips if ip.is_IPv4]
    return [
        *map(str, sorted(found, key=lambda ip: (ip.is_loopback, ip.is_link_local, not str(ip).startswith("192.168."))))
    ]
