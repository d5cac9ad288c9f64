"""Options and YAML as people type them, and the parser's refusals in plain words."""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from chili_meta.errors import UserError

# Their values are names, so 007 is not 7 and `no` is not false.
CLASS_LISTS = ("novel_classes", "val_classes")
TEXT_SETTINGS = (*CLASS_LISTS, "root", "test_root", "more_roots", "out")
TAKE_YAML = ("-c", "--config", "--data", "--trainer")
CLASS_PATH = re.compile(r"[^\W\d]\w*(\.\w+)*\.[A-Z]\w*")
NULL, TEXT, INTEGER, MERGE = (f"tag:yaml.org,2002:{name}" for name in ("null", "str", "int", "merge"))
KINDS = {
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "str": "text",
    "list": "a list, as in [a, b]",
    "dict": "settings, as in {name: value}",
}


def read_yaml(source: str) -> dict[str, Any]:
    """A file's settings, or those written out in braces."""
    try:
        document = yaml.compose(yaml_text(source), yaml.SafeLoader)
        if not isinstance(document, yaml.MappingNode):
            raise UserError(f"{source} holds no `name: value` settings. --print_config shows the form.")
        check_values(document, source, "")
        return yaml.SafeLoader("").construct_document(document)
    except (OSError, yaml.YAMLError) as error:
        raise UserError(f"Cannot read the configuration {source}: {error}") from error
    except RecursionError as error:
        raise UserError(f"Cannot read the configuration {source}: an alias refers to itself.") from error


def yaml_text(source: str) -> str | bytes:
    return source if source.startswith("{") else Path(source).read_bytes()


def check_values(node: yaml.Node, source: str, setting: str) -> None:
    """Refuse a blank value, which would undo the recipe's. Keep names as text, and integers decimal."""
    if isinstance(node, yaml.MappingNode):
        check_keys(node, source, setting)
        for name, value in node.value:
            check_values(value, source, f"{setting}.{name.value}".removeprefix("."))
    elif isinstance(node, yaml.SequenceNode):
        for value in node.value:
            check_values(value, source, setting)
    elif node.tag == NULL and not node.value:
        raise UserError(
            f"{setting} is blank in line {node.start_mark.line + 1} of {source}. Give it a value, or delete the line."
        )
    elif node.tag != NULL and setting.rpartition(".")[2] in TEXT_SETTINGS:
        node.tag = TEXT
    elif node.tag == INTEGER and node.value.isdecimal():
        node.value = str(int(node.value))  # YAML 1.1 reads 010 as octal.


def check_keys(mapping: yaml.MappingNode, source: str, setting: str) -> None:
    """Refuse a repeated key, of which PyYAML would keep only the last. Keep keys as text, since some name classes."""
    line_numbers: dict[str, int] = {}
    for key, _ in mapping.value:
        if not isinstance(key, yaml.ScalarNode) or key.tag == MERGE:
            continue
        key.tag, line_number = TEXT, key.start_mark.line + 1
        if key.value in line_numbers:
            name = f"{setting}.{key.value}".removeprefix(".")
            raise UserError(
                f"{name} is set twice, in lines {line_numbers[key.value]} and {line_number} of {source}. "
                "Merge the two entries."
            )
        line_numbers[key.value] = line_number


def as_json(config: Any) -> str:
    return json.dumps(config, ensure_ascii=False, default=str)


def format_option_value(value: Any) -> str:
    """Return `value` as it is written on the command line."""
    return value if isinstance(value, str) else as_json(value)


def inline(config: dict[str, Any]) -> str:
    return f"--config={as_json(config)}"


def with_own_classes(command: str, args: list[str]) -> list[str]:
    """LightningCLI's `--data MODULE.CLASS` as our `--data_class`, under which the data's options keep their names.

    The same goes for the `--model` of a pretraining, and for a `class_path` with `init_args` in a configuration.
    """
    ours = {"data": "data_class"} | ({"model": "pretraining_class"} if command == "pretrain" else {})
    rewritten, remaining = [], iter(args)
    for arg in remaining:
        option, equals, value = arg.partition("=")
        name = option.lstrip("-").removesuffix(".class_path")
        if option[:1] != "-" or name not in (*ours, "c", "config"):
            rewritten.append(arg)
            continue
        value = value if equals else next(remaining, "")
        if name in ours and CLASS_PATH.fullmatch(value) and not Path(value).exists():
            rewritten.append(f"--{ours[name]}={value}")
            continue
        config = {name: read_yaml(value)} if name in ours else read_yaml(value)
        named = [each for each in ours if isinstance(config.get(each), dict) and "class_path" in config[each]]
        for section in named:
            config |= {ours[section]: config[section]["class_path"], section: config[section].get("init_args", {})}
        rewritten += [inline(config)] if named else [option, value]
    return rewritten


def with_names_as_text(args: list[str]) -> list[str]:
    """The same options, written so that LightningCLI takes no name for a number."""
    rewritten, remaining = [], iter(args)
    for arg in remaining:
        option, equals, value = arg.partition("=")
        is_list = option.removesuffix("+").removeprefix("--data.") in CLASS_LISTS
        if not (is_list or option in TAKE_YAML) or not (value := value if equals else next(remaining, "")):
            rewritten.append(arg)
        elif is_list:
            names = value if value.startswith("[") or value == "null" else f"[{value}]"
            rewritten += [option, as_json(read_yaml(f"{{novel_classes: {names}}}")["novel_classes"])]
        else:
            config = read_yaml(value)
            rewritten += [option, value if config == yaml.safe_load(yaml_text(value)) else as_json(config)]
    return rewritten


def causes_in(refusal: str) -> str:
    """Without the list of types that jsonargparse tried."""
    lines = [line for line in refusal.splitlines() if not re.search("ubtypes|Errors:|Given|NoneType", line)]
    return " ".join(line.strip().removeprefix("- ") for line in lines if line.strip())


def in_plain_words(refusal: str) -> str:
    """jsonargparse lists every type that it tried, for each level of a nested setting."""
    levels = re.split(r'Parser key "([^"]+)":', refusal)
    if len(levels) == 1:
        return refusal
    setting, details = ".".join(levels[1::2]).replace(".init_args", ""), levels[-1]
    if nested := re.search(r"Problem with given class_path '.*?(\w+)':\s+(.*)", details):
        return f"--{setting} cannot be used for {nested[1]}: {nested[2]}."
    expected = re.findall(r"Expected a (?:<class '(\w+)'>|typing\.Literal\[(.*?)\]|(dot import path))", details)
    takes = [
        KINDS.get(kind) or (choices and "one of " + choices.replace("'", "")) or (path and "the import path of a class")
        for kind, choices, path in expected
    ]
    given = re.search(r"(?:Given|Got) value: (.*)", details)
    if not any(takes) or not given:
        return f"--{setting} cannot be used: {causes_in(details)}"
    value = "null" if given[1] == "None" else given[1]
    return f"--{setting} cannot be '{value}'. It takes {', or '.join(dict.fromkeys(filter(None, takes)))}."
