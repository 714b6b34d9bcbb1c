"""A run's settings: the options that were given, and for the rest the folder's values or the defaults."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from farseal.figures.profiles import MODEL, PROFILES, Profile, Settings, emulated
from farseal.figures.site import Site
from farseal.page import PAGE_BYTES
from farseal.paging import parse_nic_model

_PAPERS_BASE_BYTES = 100_000_000 * (128 * 4 + 8)  # BIGANN's first 100 million vectors, with their ids


def default_nic_model(profile: str) -> str | None:
    return "paper" if profile == MODEL else None


def default_link_delay_ns(settings: Settings) -> int:
    """With a NIC model's share taken off, so that an unencrypted READ still takes the profile's time."""
    if settings.testbed:
        return 0
    nic = parse_nic_model(settings.nic_model)
    return max(0, settings.profile.link_delay_ns - nic.pcie_ns - nic.on_line_ns(PAGE_BYTES))


def choose_settings(name: str, given: Mapping[str, Any], saved: Settings | None, site: Site) -> Settings:
    """`name` is the profile's, and `given` has fields of Settings."""
    if saved and saved.profile.name == name:
        settings = replace(saved, **given)
        return replace(settings, faiss=replace(settings.faiss, metric=settings.metric))
    profile = PROFILES[name]
    settings = replace(
        Settings(profile, 0, workers=profile.workers, nic_model=default_nic_model(name)), **given
    )
    if "link_delay_ns" not in given:
        settings = replace(settings, link_delay_ns=default_link_delay_ns(settings))
    if name == MODEL:
        return replace(settings, host=MODEL)
    accelerator = site.accelerator()
    if given.get("host", "unikernel" if accelerator == "kvm" else "linux") == "unikernel":
        settings = replace(settings, host="unikernel", accelerator=accelerator)
        profile = emulated(profile) if accelerator == "tcg" and not settings.targets else profile
    if settings.vectors and (whole_bytes := site.vector_bytes(settings.faiss)):
        profile = _with_base(profile, whole_bytes)
    return replace(settings, profile=profile)


def _with_base(profile: Profile, whole_bytes: int) -> Profile:
    """A ground truth is for an exact number of vectors, so `paper` loads the paper's number."""
    faiss = profile.experiments["faiss"]
    size = min(whole_bytes, _PAPERS_BASE_BYTES if profile.name == "paper" else faiss.data_bytes)
    faiss = replace(faiss, data_bytes=size, local_bytes=max(1, size * faiss.local_bytes // faiss.data_bytes))
    return replace(profile, experiments={**profile.experiments, "faiss": faiss})
