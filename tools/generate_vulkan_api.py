"""Declares the part of Vulkan that csrc/vk/ names, from the Khronos registry in `vulkan-object`."""

import hashlib
import re
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

PREAMBLE = """\
#ifndef NG_VULKAN_API_H
#define NG_VULKAN_API_H
// NOLINTBEGIN
#include <stddef.h>
#include <stdint.h>
#define VKAPI_PTR
#define VK_NULL_HANDLE NULL
_Static_assert(sizeof(void *) == 8, "handles are declared for 64-bit systems");
typedef uint32_t VkBool32;
typedef uint64_t VkDeviceSize;"""


def identifiers(text: str) -> list[str]:
    return re.findall(r"\b(?:PFN_vk|vk|Vk|VK_)[A-Z]\w*", text)


def type_declarations(registry: Any) -> Iterator[tuple[str, str]]:
    for name in registry.handles:
        yield name, f"typedef struct {name}_T *{name};"
    for name in registry.enums:
        yield name, f"typedef int32_t {name};"
    for name, bits in [*registry.bitmasks.items(), *registry.flags.items()]:
        yield name, f"typedef uint{bits.bitWidth}_t {name};"
    for name, struct in registry.structs.items():
        members = "".join(f"{member.cDeclaration};\n" for member in struct.members)
        kind = "union" if struct.union else "struct"
        yield name, f"typedef {kind} {name} {{\n{members}}} {name};"
    for name, pointer in registry.funcPointers.items():
        yield name, pointer.cFunctionPointer
    for name, command in registry.commands.items():
        yield name, f"{command.cFunctionPointer}\nextern PFN_{name} {name};"


def constants(registry: Any) -> Iterator[tuple[str, str]]:
    for name, constant in registry.constants.items():
        yield name, constant.valueStr
    for enum in registry.enums.values():
        yield from ((field.name, f"({field.value})") for field in enum.fields)
    for bitmask in registry.bitmasks.values():
        yield from ((flag.name, f"{flag.value:#x}u") for flag in bitmask.flags)
    for name, extension in registry.extensions.items():
        yield extension.nameString, f'"{name}"'


def header(names: list[str]) -> str:
    from vulkan_object import get_vulkan_object

    registry = get_vulkan_object()
    pending = dict(type_declarations(registry))
    pending |= {name: f"#define {name} {value}" for name, value in constants(registry)}
    lines = [PREAMBLE]

    def declare(name: str) -> None:
        if declaration := pending.pop(name, None):
            for needed in identifiers(declaration):
                declare(needed)
            lines.append(declaration)

    for name in names:
        declare(name)
    commands = " ".join(f"X({name})" for name in names if name in registry.commands)
    lines += [f"#define NG_VK_COMMANDS(X) {commands}", "// NOLINTEND", "#endif", ""]
    return "\n".join(lines)


def generate(folder: Path) -> None:
    sources = "".join(path.read_text(encoding="utf-8") for path in Path("csrc/vk").glob("*.[ch]"))
    names = sorted(set(identifiers(sources)))
    # Parsing the registry takes a second, so a rebuild skips it when nothing has changed.
    inputs = repr((names, version("vulkan-object"), Path(__file__).read_bytes()))
    stamp = f"/* Generated from {hashlib.sha256(inputs.encode()).hexdigest()} */\n"
    output = folder / "vulkan_api.h"
    if not output.exists() or not output.read_text(encoding="utf-8").startswith(stamp):
        output.write_text(stamp + header(names), encoding="utf-8")
