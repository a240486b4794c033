"""Words for the sites at which a call that uses PyTorch spends time."""

from collections.abc import Iterable, Mapping

from tazza_gate.probe.messages import GraphBreak, Site, TorchPart

OUTSIDE = "outside any module"
MOST_OF = 0.5  # an inner operator is named if it has more than this share of the outer one's time
DEVICES = {"": "", "gpu": "on the GPU", "wait": "waiting for the GPU"}


def needs_roots(sites: Iterable[Site]) -> bool:
    """Whether a path alone would not say which model is meant."""
    return len({site.root for site in sites if site.path}) > 1


def place_name(site: Site, with_root: bool) -> str:
    """A module's path, as `named_modules` gives it. A root has its class's name, and other code its function's."""
    if site.path:
        return f"{site.root}.{site.path}" if with_root or site.path.isdigit() else site.path
    return site.root or function_name(site) or OUTSIDE


def function_name(site: Site) -> str:
    return f"{site.function} ({site.file})" if site.function else ""


def work_name(site: Site, seconds: Mapping[str, float]) -> str:
    """What ran, and after `>` what had most of its time, as in `aten::matmul > aten::bmm (backward)`."""
    inner = max(seconds, key=seconds.__getitem__, default="")
    inner = inner if seconds.get(inner, 0) > MOST_OF * sum(seconds.values()) else ""
    outer = site.operator or (function_name(site) if site.root else "")
    remarks = [site.phase if site.phase in ("backward", "recomputed") else "", DEVICES[site.device]]
    remark = ", ".join(filter(None, remarks))
    return (" > ".join(dict.fromkeys(filter(None, (outer, inner)))) or "Python") + f" ({remark})" * bool(remark)


def inputs_name(part: TorchPart) -> str:
    """Such as `2x384x64, 64x64 in float32`."""
    shapes = ", ".join("x".join(map(str, shape)) for shape in part.shapes if shape)
    return f"{shapes} in {part.dtype}" if shapes and part.dtype else shapes


def break_name(found: GraphBreak) -> str:
    site = found.site
    if not found.line:
        return f"graph break that leaves all of {function_name(site)} uncompiled"
    return f"graph break at {site.file}:{found.line}, in {site.function}"
