"""Downloading and revisions, with the real Hub client against a Hub of our own on loopback."""

import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest
from huggingface_hub import constants, hf_hub_download, scan_cache_dir, snapshot_download
from huggingface_hub.utils._xet_progress_reporting import XetDownloadProgressReporter

import h3
from h3.checkpoint import transfers
from h3.checkpoint.hub import download_file, fetch
from h3.checkpoint.model_configs import find_model
from h3.checkpoint.transfers import HubFile
from h3.cli import main
from h3.config.file_settings import FileSettings
from h3.events import Monitor
from h3.record import Record
from tests.checkpoint.mock_hub import files_of
from tests.support.clips import assert_identical, distance, open_model, short

REPO = "someone/small-h3"
PARTS = ("text_encoder", "transformer", "vae", "audio_vae")
SCHEDULER = "scheduler/scheduler_config.json"
BLOB = bytes(range(256)) * 40


@pytest.fixture
def first(hub, source):
    """The repository's first commit."""
    return hub.commit(REPO, files_of(source) | {"FL2VA/transformer/model.safetensors": b"the original packaging"})


def open_parts(monitor=None, **files):
    """All that a job does with the Hub."""
    models = open_model(REPO, files=files).models
    models.open(*PARTS, monitor=monitor or Monitor())
    return models.configs.revisions[REPO]


def test_only_what_the_task_needs_is_fetched_and_only_once(hub, first, plain):
    seen = []
    clip = open_model(REPO).generate(plain.record.to_request(), on_progress=seen.append)
    assert_identical(clip, plain)
    assert (clip.record.revisions, plain.record.revisions) == ({REPO: first}, {})
    assert clip.record.settings == plain.record.settings  # what batches and stories know their finished work by
    assert {name.split("/")[0] for name in hub.weights} == set(PARTS)
    last = [progress for progress in seen if progress.stage == "download"][-1]
    assert last.done == last.total == sum(len(hub.files(REPO)[name]) for name in hub.weights)
    hub.requests.clear()
    open_parts()
    assert hub.requests == []


def test_a_full_disk_is_found_before_the_first_byte(hub, first, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100_000))
    with pytest.raises(h3.CheckpointError, match=r"GiB free.*HF_HOME"):
        open_parts()
    assert hub.weights == []


def test_a_failed_or_cancelled_download_is_taken_up_again(hub, first, plain):
    hub.broken = {next(name for name in hub.files(REPO) if name.startswith("vae/") and name.endswith("tensors"))}
    with pytest.raises(h3.CheckpointError, match=f"Downloading {REPO} failed"):
        open_parts()
    hub.broken = set()
    with pytest.raises(h3.Cancelled, match="download"):
        open_parts(Monitor(cancel=SimpleNamespace(is_set=lambda: len(hub.weights) > 2)))
    assert_identical(short(open_model(REPO)), plain)
    assert len(hub.weights) == len(set(hub.weights)) + 1  # the file that the cancel cut short


def test_a_later_commit_changes_nothing_until_it_is_asked_for(hub, first, plain, tmp_path, monkeypatch):
    open_parts()
    fetched = hub.weights
    second = hub.commit(REPO, {SCHEDULER: json.dumps(json.loads(hub.files(REPO)[SCHEDULER]) | {"shift": 1}).encode()})
    assert open_parts() == first

    # The weights that the commit left alone need no room.
    with monkeypatch.context() as full:
        full.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100_000))
        newer = short(open_model(REPO, files={"revision": "main"}))
    assert (newer.record.revisions, hub.weights) == ({REPO: second}, fetched)
    assert distance(newer, plain)[0] > 1

    hub.commit(REPO, {"README.md": b"A third commit"})
    hub.requests.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    pinned = open_model(REPO)
    assert_identical(clip := short(pinned), plain)
    newer.save(tmp_path / "newer.mp4")
    with pytest.raises(SystemExit, match="0"):
        main(["generate", "--from", str(tmp_path / "newer.mp4"), "--device", "cpu", "-o", str(tmp_path / "again.mp4")])
    assert (Record.read(tmp_path / "again.mp4").revisions, hub.requests) == ({REPO: second}, [])

    pinned.models.check(clip.record.to_settings())
    with pytest.raises(h3.InputError, match="`files` cannot change"):
        pinned.models.check(newer.record.to_settings())


def test_a_cache_whose_newest_commit_has_only_configs_works_offline(hub, first, monkeypatch):
    snapshot_download(REPO)
    hub.commit(REPO, {"README.md": b"Leaves the weights alone"})
    snapshot_download(REPO, allow_patterns=["*.json", "processor/*"])
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert open_parts() == first
    (repo,) = scan_cache_dir(constants.HF_HUB_CACHE).repos
    assert all(revision.refs for revision in repo.revisions)  # or pruning the cache would take the weights


def test_a_revision_that_cannot_be_had_is_named(hub, first):
    find_model(REPO)
    with pytest.raises(h3.CheckpointError, match=rf"^{REPO} at revision v9 cannot be had: .* in use here is {first}"):
        find_model(REPO, files=FileSettings(revision="v9"))
    # A record's commit is for its own repository only.
    assert find_model(REPO, files=FileSettings(revisions={"other/model": "a" * 40})).revisions == {REPO: first}
    assert FileSettings(revision=f" {first.upper()}\n").revision == first
    for typed in ("", "../../x", "a b", 7):
        with pytest.raises(h3.InputError, match="is not a commit, a branch or a tag"):
            FileSettings(revision=typed)


def test_settings_that_are_not_given_leave_digests_as_they_were():
    stored = {"weights", "variant", "qkv_order", "configs", "time_embedder", "loras"}
    assert FileSettings().model_dump().keys() == stored
    given = FileSettings(revisions={REPO: "main"})
    assert {FileSettings(**json.loads(given.model_dump_json()))} == {given}


def test_a_single_file_stays_in_use_when_another_is_fetched_from_a_later_commit(hub, monkeypatch):
    hub.commit(REPO, {"a.safetensors": BLOB})
    held = download_file(REPO, "a.safetensors", Monitor(), advice="")
    hub.commit(REPO, {"a.safetensors": b"changed", "b.safetensors": b"new"})
    for name in "ab":
        hf_hub_download(REPO, f"{name}.safetensors")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert download_file(REPO, "a.safetensors", Monitor(), advice="") == held
    assert held.read_bytes() == BLOB


@pytest.fixture
def half_fetched(hub, monkeypatch):
    monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", 1024)
    hub.commit(REPO, {"a.safetensors": BLOB})
    file, seen = HubFile.look_up(REPO, "a.safetensors", None), []
    with pytest.raises(h3.Cancelled):
        fetch([file], Monitor(seen.append, SimpleNamespace(is_set=lambda: seen[-1].done > 4096)))
    hub.sent = 0
    return file


@pytest.mark.parametrize("links", [True, False])
def test_a_file_goes_on_from_the_byte_where_it_stopped(hub, half_fetched, monkeypatch, tmp_path, links):
    monkeypatch.setattr(transfers, "are_symlinks_supported", lambda _: links)
    fetch([half_fetched], Monitor((seen := []).append))
    assert half_fetched.path.read_bytes() == BLOB
    assert seen[-1].done == seen[-1].total == hub.sent == len(BLOB) - 4096
    assert sum(path.lstat().st_size >= 4096 for path in tmp_path.rglob("*") if path.is_file()) == 1


def test_damage_to_the_kept_part_is_found(half_fetched, tmp_path):
    next(tmp_path.rglob("*.incomplete")).write_bytes(bytes(4096))
    with pytest.raises(h3.CheckpointError, match="damaged on disk"):
        fetch([half_fetched], Monitor())
    fetch([half_fetched], Monitor())
    assert half_fetched.path.read_bytes() == BLOB


def test_xets_two_bars_count_once(hub, monkeypatch):
    def through_xet(*_, tqdm_class, **__):
        with XetDownloadProgressReporter(reconstruction_desc="", log_level=0, tqdm_class=tqdm_class) as bars:
            for received, written in ((3000, 0), (6000, 5000), (9000, len(BLOB))):
                counts = {"total_transfer_bytes_completed": received, "total_bytes_completed": written}
                rates = {"total_transfer_bytes_completion_rate": 1, "total_bytes_completion_rate": 1}
                bars.update_progress(SimpleNamespace(**counts, **rates, total_bytes=len(BLOB)))

    hub.commit(REPO, {"a.safetensors": BLOB})
    monkeypatch.setattr(transfers, "hf_hub_download", through_xet)
    fetch([replace(HubFile.look_up(REPO, "a.safetensors", None), by_xet=True)], Monitor((seen := []).append))
    assert [progress.done for progress in seen] == [0, 3000, 5000, 6000, len(BLOB)]
