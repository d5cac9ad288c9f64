"""The options that the field commands share."""

import argparse
import importlib

from chili_meta.errors import UserError


def field_parser(command: str, description: str, device: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"chili-meta {command}", description=description)
    if device:
        parser.add_argument("--device", default="auto", help="auto, cpu, cuda, cuda:1 and so on")
    parser.add_argument("--import", metavar="MODULE", type=own_module, help="a module that defines a head of your own")
    return parser


def own_module(name: str) -> object:
    try:
        return importlib.import_module(name.removesuffix(".py"))
    except ImportError as error:
        raise UserError(f"Cannot import {name}: {error}. Its file belongs in the working folder.") from error
