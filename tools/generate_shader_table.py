"""Embeds spirv/compiled/*.spv in the extension, as the table that csrc/vk/pipeline.c searches."""

import struct
from pathlib import Path


def generate(folder: Path) -> None:
    paths = sorted(Path("spirv/compiled").glob("*.spv"))
    lines = []
    for path in paths:
        words = ",".join(str(word) for (word,) in struct.iter_unpack("<I", path.read_bytes()))
        lines.append(f"static const uint32_t {path.stem}_code[] = {{{words}}};")
    lines.append("static const embedded_shader shaders[] = {")
    lines += [f'{{"{p.stem}", {p.stem}_code, sizeof {p.stem}_code}},' for p in paths]
    (folder / "shader_table.h").write_text("\n".join([*lines, "};", ""]), encoding="utf-8")
