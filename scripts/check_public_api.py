#!/usr/bin/env python3
"""Fails if a line of integration/api/released.txt is missing from the public API.

The public crates only re-export, and cargo-public-api and cargo-semver-checks do not follow a
re-export into another crate. So this reads rustdoc's JSON of each crate that one leads to. An item
goes by its public name, wherever it is defined. Names of parameters and hidden items are left out.

Additions pass, unless they would break a user's code: the line of a trait names its required
items, and that of an exhaustive enum or struct its variants or fields.

It describes the workspace in the working folder. At a release, renew the list with

    scripts/check_public_api.py --print > integration/api/released.txt
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

Json = dict[str, Any]
# An item's kind and the path of its definition. Unlike its id, this is the same in every crate.
Definition = tuple[str, ...]

PUBLIC_CRATES = ["sengi_client", "sengi_mapreduce"]
RELEASED = Path(__file__).resolve().parent.parent / "integration/api/released.txt"
# As in .ci/run, so that there Cargo has nothing to do but to say where its artifacts are.
CHECK = ["cargo", "clippy", "--locked", "--workspace", "--all-targets", "--message-format=json", "--", "-D", "warnings"]
# No user's code can depend on these.
IGNORED_TRAITS = {
    "clone::TrivialClone",
    "marker::Freeze",
    "marker::StructuralPartialEq",
    "marker::UnsafeUnpin",
    "ops::Drop",
}


def output_of(command: list[str]) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


class Workspace:
    """Runs rustdoc by itself, since `cargo doc` would check the dependencies again."""

    def __init__(self, cargo_messages: str) -> None:
        metadata = json.loads(output_of(["cargo", "metadata", "--format-version=1", "--filter-platform=host-tuple"]))
        self.packages = {
            package["name"].replace("-", "_"): package
            for package in metadata["packages"]
            if package["id"] in metadata["workspace_members"]
        }
        self.dependencies = {node["id"]: node["deps"] for node in metadata["resolve"]["nodes"]}
        self.libraries: dict[str, Path] = {}
        self.generated_folders: dict[str, str] = {}
        self.documented: dict[str, Json] = {}
        for line in cargo_messages.splitlines():
            message = json.loads(line)
            if message["reason"] == "build-script-executed":
                self.generated_folders[message["package_id"]] = message["out_dir"]
            elif message["reason"] == "compiler-artifact" and not message["profile"]["test"]:
                kinds = message["target"]["kind"]
                file = Path(message["filenames"][0])
                # A library that was compiled, and not only checked, is a build script's.
                # A macro of the workspace is both, and rustdoc has to run it.
                is_macro = "proc-macro" in kinds and file.suffix != ".rmeta"
                if is_macro or (file.suffix == ".rmeta" and {"lib", "rlib"} & set(kinds)):
                    self.libraries[message["package_id"]] = file

    def document(self, name: str) -> Json:
        if name not in self.documented:
            self.documented[name] = self.run_rustdoc(name)
        return self.documented[name]

    def run_rustdoc(self, name: str) -> Json:
        package = self.packages[name]
        source = next(target["src_path"] for target in package["targets"] if "lib" in target["kind"])
        command = ["rustdoc", source, "--crate-name", name, "--crate-type=lib", "--edition", package["edition"]]
        command += ["-Zunstable-options", "--output-format=json", "--cap-lints=allow"]
        command += ["-L", f"dependency={self.libraries[package['id']].parent}"]
        for feature in package["features"]:
            command += ["--cfg", f'feature="{feature}"']
        for dependency in self.dependencies[package["id"]]:
            if any(use["kind"] is None for use in dependency["dep_kinds"]):
                command += ["--extern", f"{dependency['name']}={self.libraries[dependency['pkg']]}"]
        environment = os.environ | {
            "RUSTC_BOOTSTRAP": "1",
            "CARGO_PKG_VERSION": package["version"],
            "OUT_DIR": self.generated_folders.get(package["id"], ""),
        }
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run([*command, "--out-dir", folder], check=True, env=environment)
            crate: Json = json.loads(Path(folder, f"{name}.json").read_text())
        return crate


def only_entry(variant: Json | str) -> tuple[str, Any]:
    """The name and content of one of rustdoc's enums."""
    if isinstance(variant, str):
        return variant, None
    [(kind, content)] = variant.items()
    return kind, content


def definition_of(crate: Json, item_id: int) -> Definition:
    summary = crate["paths"][str(item_id)]
    return (summary["kind"], *summary["path"])


def in_angle_brackets(parts: list[str]) -> str:
    return f"<{', '.join(parts)}>" if parts else ""


class Printer:
    """Writes the items of one crate much as Rust does."""

    def __init__(self, crate: Json, public_names: dict[Definition, str]) -> None:
        self.crate = crate
        self.public_names = public_names
        self.mentioned: list[Definition] = []

    def items(self, ids: Iterable[int | None]) -> list[Json]:
        """Leaves out those that are private or hidden."""
        return [self.crate["index"][str(item_id)] for item_id in ids if str(item_id) in self.crate["index"]]

    def path(self, path: Json) -> str:
        definition = definition_of(self.crate, path["id"])
        self.mentioned.append(definition)
        _, crate, *names = definition
        if definition in self.public_names:
            name = self.public_names[definition]
        elif crate.startswith("sengi"):
            name = names[-1]
        elif crate in ("core", "alloc", "std"):
            name = f"{names[0]}::{names[-1]}"
        else:
            name = f"{crate}::{names[-1]}"
        return name + self.arguments(path["args"])

    def arguments(self, arguments: Json | None) -> str:
        if arguments is None:
            return ""
        kind, content = only_entry(arguments)
        if kind == "parenthesized":
            return f"({self.types(content['inputs'])}){self.result(content['output'])}"
        parts = [self.term(argument) for argument in content["args"]]
        for constraint in content["constraints"]:
            kind, binding = only_entry(constraint["binding"])
            text = f" = {self.term(binding)}" if kind == "equality" else f": {self.bounds(binding)}"
            parts.append(constraint["name"] + self.arguments(constraint["args"]) + text)
        return in_angle_brackets(parts)

    def term(self, term: Json) -> str:
        kind, content = only_entry(term)
        if kind == "type":
            return self.type(content)
        return str(content if kind == "lifetime" else content["expr"])

    def types(self, types: Iterable[Json]) -> str:
        return ", ".join(map(self.type, types))

    def result(self, output: Json | None) -> str:
        return f" -> {self.type(output)}" if output else ""

    def type(self, type_: Json) -> str:
        kind, content = only_entry(type_)
        match kind:
            case "generic" | "primitive":
                return str(content)
            case "resolved_path":
                return self.path(content)
            case "tuple":
                return f"({self.types(content)})"
            case "slice":
                return f"[{self.type(content)}]"
            case "array":
                return f"[{self.type(content['type'])}; {content['len']}]"
            case "borrowed_ref":
                lifetime = f"{content['lifetime']} " if content["lifetime"] else ""
                return f"&{lifetime}{'mut ' if content['is_mutable'] else ''}{self.type(content['type'])}"
            case "impl_trait":
                return f"impl {self.bounds(content)}"
            case "dyn_trait":
                parts = sorted(self.binder(bound) + self.path(bound["trait"]) for bound in content["traits"])
                if content["lifetime"]:
                    parts.append(content["lifetime"])
                return f"dyn {' + '.join(parts)}"
            case "function_pointer":
                return f"{self.binder(content)}fn{self.signature(content['sig'])}"
            case "qualified_path":
                owner = self.type(content["self_type"])
                return f"{owner}::{content['name']}{self.arguments(content['args'])}"
        raise NotImplementedError(f"a type of the kind {kind}")

    def binder(self, bound: Json) -> str:
        parameters = self.parameters(bound["generic_params"])
        return f"for{parameters} " if parameters else ""

    def bounds(self, bounds: list[Json]) -> str:
        parts = []
        for bound in bounds:
            kind, content = only_entry(bound)
            if kind == "trait_bound":
                maybe = "?" if content["modifier"] == "maybe" else ""
                parts.append(self.binder(content) + maybe + self.path(content["trait"]))
            elif kind == "use":
                parts.append("use" + in_angle_brackets([only_entry(captured)[1] for captured in content]))
            else:
                parts.append(content)
        return " + ".join(sorted(parts))

    def bounded(self, name: str, bounds: list[Json]) -> str:
        return f"{name}: {self.bounds(bounds)}" if bounds else name

    def parameters(self, parameters: list[Json]) -> str:
        parts = []
        for parameter in parameters:
            name = parameter["name"]
            kind, content = only_entry(parameter["kind"])
            if kind == "lifetime":
                parts.append(self.bounded(name, [{"outlives": other} for other in content["outlives"]]))
            elif kind == "const":
                parts.append(f"const {name}: {self.type(content['type'])}")
            elif not content["is_synthetic"]:
                default = f" = {self.type(content['default'])}" if content["default"] else ""
                parts.append(self.bounded(name, content["bounds"]) + default)
        return in_angle_brackets(parts)

    def where(self, generics: Json) -> str:
        parts = []
        for predicate in generics["where_predicates"]:
            kind, content = only_entry(predicate)
            if kind == "lifetime_predicate":
                parts.append(f"{content['lifetime']}: {' + '.join(content['outlives'])}")
            else:
                parts.append(self.binder(content) + self.bounded(self.type(content["type"]), content["bounds"]))
        return f" where {', '.join(sorted(parts))}" if parts else ""

    def signature(self, signature: Json) -> str:
        inputs = [("self: " if name == "self" else "") + self.type(type_) for name, type_ in signature["inputs"]]
        return f"({', '.join(inputs)}){self.result(signature['output'])}"

    def fields(self, name: str, item: Json, shape: Json | str) -> tuple[str, list[str]]:
        """What building the struct or variant takes, and a line for each field."""
        kind, content = only_entry(shape)
        if content is None:
            ids = []
        elif kind == "tuple":
            ids = content
        else:
            ids = content["fields"]
        fields = self.items(ids)
        lines = [f"field {name}::{field['name']}: {self.type(field['inner']['struct_field'])}" for field in fields]
        has_private = None in ids or (isinstance(content, dict) and content["has_stripped_fields"])
        if has_private or "non_exhaustive" in item["attrs"]:
            return " { .. }", lines
        if content is None:
            return "", lines
        return f" {{ {', '.join(sorted(field['name'] for field in fields))} }}", lines

    def describe(self, name: str, item: Json) -> list[str]:
        """The item's own line, and those of its members. Implementations are not among them."""
        kind, content = only_entry(item["inner"])
        generics = content.get("generics", {"params": [], "where_predicates": []})
        head = name + self.parameters(generics["params"])
        where = self.where(generics)
        lines: list[str] = []
        match kind:
            case "function":
                qualifiers = "".join(
                    f"{word} " for word in ("const", "async", "unsafe") if content["header"][f"is_{word}"]
                )
                return [f"{qualifiers}fn {head}{self.signature(content['sig'])}{where}"]
            case "constant" | "assoc_const":
                return [f"const {name}: {self.type(content['type'])}"]
            case "type_alias" | "assoc_type":
                value = f" = {self.type(content['type'])}" if content["type"] else ""
                return [f"type {self.bounded(head, content.get('bounds', []))}{value}{where}"]
            case "struct" | "variant":
                body, lines = self.fields(name, item, content["kind"])
                return [f"{kind} {head}{where}{body}", *lines]
            case "enum":
                variants = self.items(content["variants"])
                for variant in variants:
                    lines += self.describe(f"{name}::{variant['name']}", variant)
                is_open = content["has_stripped_variants"] or "non_exhaustive" in item["attrs"]
                body = ".." if is_open else ", ".join(variant["name"] for variant in variants)
                return [f"enum {head}{where} {{ {body} }}", *lines]
            case "trait":
                required = []
                for member in self.items(content["items"]):
                    lines += self.describe(f"{name}::{member['name']}", member)
                    if not has_default(member):
                        required.append(member["name"])
                if content["is_dyn_compatible"]:
                    lines.append(f"dyn {name}")
                keyword = "unsafe trait" if content["is_unsafe"] else "trait"
                head = self.bounded(head, content["bounds"])
                return [f"{keyword} {head}{where} {{ {', '.join(sorted(required))} }}", *lines]
        raise NotImplementedError(f"{name}, an item of the kind {kind}")

    def describe_implementation(self, block: Json) -> list[str]:
        """Nothing, unless it is about a public item and users can name all that it is about."""
        if block["blanket_impl"] or block["is_negative"]:
            return []
        self.mentioned = []
        trait = self.path(block["trait"]) if block["trait"] else None
        owner = self.type(block["for"])
        own_items = [definition for definition in self.mentioned if definition[1].startswith("sengi")]
        is_public = bool(own_items) and all(definition in self.public_names for definition in own_items)
        if not is_public or trait in IGNORED_TRAITS:
            return []
        parameters = self.parameters(block["generics"]["params"])
        where = self.where(block["generics"])
        members = self.items(block["items"])
        if trait:
            head = f"impl{parameters} {trait} for {owner}{where}"
            lines = [head]
            # The trait fixes the signatures of the rest.
            members = [member for member in members if "assoc_type" in member["inner"]]
        else:
            head = f"impl{parameters} {owner}{where}"
            lines = []
        for member in members:
            lines += [f"{head} {{ {line} }}" for line in self.describe(member["name"], member)]
        return lines


def has_default(member: Json) -> bool:
    kind, content = only_entry(member["inner"])
    return bool(content[{"function": "has_body", "assoc_const": "value", "assoc_type": "type"}[kind]])


def exports(crate: Json, module_id: int, module_name: str) -> Iterable[tuple[str, Definition]]:
    for item_id in crate["index"][str(module_id)]["inner"]["module"]["items"]:
        item = crate["index"][str(item_id)]
        kind, content = only_entry(item["inner"])
        if kind == "module":
            yield from exports(crate, item_id, f"{module_name}::{item['name']}")
        elif kind != "use":
            yield f"{module_name}::{item['name']}", definition_of(crate, item_id)
        elif content["is_glob"]:
            raise NotImplementedError(f"the glob import of {content['source']}")
        else:
            yield f"{module_name}::{content['name']}", definition_of(crate, content["id"])


def find_item(crate: Json, definition: Definition) -> Json | None:
    """None if it is hidden."""
    for item_id in crate["paths"]:
        if definition_of(crate, item_id) == definition:
            item: Json | None = crate["index"].get(item_id)
            return item
    return None


def public_api(workspace: Workspace) -> set[str]:
    lines = set()
    public_names: dict[Definition, str] = {("module", name): name for name in PUBLIC_CRATES}
    described = []
    for crate_name in PUBLIC_CRATES:
        crate = workspace.document(crate_name)
        for name, definition in sorted(exports(crate, crate["root"], crate_name)):
            if definition in public_names:
                lines.add(f"use {public_names[definition]} as {name}")
            elif definition[0] == "proc_derive":
                lines.add(f"derive {name}")
            elif item := find_item(workspace.document(definition[1]), definition):
                public_names[definition] = name
                described.append((name, workspace.document(definition[1]), item))
    for name, crate, item in described:
        lines.update(Printer(crate, public_names).describe(name, item))
    for crate in workspace.documented.values():
        printer = Printer(crate, public_names)
        for item in crate["index"].values():
            if "impl" in item["inner"]:
                lines.update(printer.describe_implementation(item["inner"]["impl"]))
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--print", action="store_true", help="list the public API, and check nothing")
    arguments = parser.parse_args()
    try:
        present = public_api(Workspace(output_of(CHECK)))
    except subprocess.CalledProcessError as error:
        sys.exit(f"{' '.join(error.cmd[:2])} failed; the workspace must pass clippy first")
    if arguments.print:
        print("\n".join(sorted(present)))
        return
    released = set(RELEASED.read_text().splitlines())
    if missing := released - present:
        changes = [f"- {line}" for line in sorted(missing)] + [f"+ {line}" for line in sorted(present - released)]
        sys.exit("\n".join(["The lines marked - have left the public API:", *changes]))


if __name__ == "__main__":
    main()
