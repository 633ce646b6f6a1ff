"""Say what this machine has, and check and time each way of running on it."""

from argparse import ArgumentParser, Namespace

from frcnn.cli import options
from frcnn.cli.printing import print_json


def declare(parser: ArgumentParser) -> None:
    options.add(parser, "device", "json")


def run(arguments: Namespace) -> int:
    from frcnn.diagnosis.machine import describe_machine, library_versions

    machine, libraries = describe_machine(), library_versions()
    if not arguments.json:
        installed = ", ".join(f"{name} {number}" for name, number in libraries.items() if number)
        absent = ", ".join(name for name, number in libraries.items() if not number)
        for name, value in (machine | {"libraries": installed, "not installed": absent}).items():
            print(f"{name:<14} {value or 'none'}", flush=True)
        print()

    from frcnn.diagnosis.route import can_run, try_routes

    routes = []
    for route in try_routes(arguments.device):
        routes.append(route)
        if not arguments.json:
            time = "" if route.milliseconds is None else f"{route.milliseconds:,.0f} ms"
            line = f"{route.name:<30} {route.status:<7} {time:>9}  {route.detail}"
            print(line.rstrip(), flush=True)
    ok = can_run(routes)
    if arguments.json:
        found = [route._asdict() for route in routes]
        print_json({"ok": ok, "machine": machine, "libraries": libraries, "routes": found})
    else:
        print("\nfrcnn can run here." if ok else "\nfrcnn cannot run here. Reinstall it.")
    return int(not ok)
